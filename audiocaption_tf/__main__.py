"""`python -m audiocaption_tf` is the `audiocaption` command."""

from audiocaption_tf.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
