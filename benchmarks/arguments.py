"""The command-line options of the quality benchmarks."""

import argparse
from pathlib import Path


def build_data_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with `--data` and `--model`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the data directory that docs/data.md describes")
    parser.add_argument("--model", type=Path, help="an exported model (default: the bundled one)")
    return parser
