"""`python -m export`, and examples of running the exported file."""
