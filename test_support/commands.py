"""Command lines for subprocesses."""

import sys


def build_cli_command(model: str | None, *arguments: object) -> list[str]:
    """Return the command line that runs `audiocaption` with this Python."""
    return [sys.executable, "-m", "audiocaption_tf", *map(str, arguments), *(["--model", model] if model else [])]
