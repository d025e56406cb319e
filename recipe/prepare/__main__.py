"""Download the recipe's public data and write the data directory that docs/data.md describes."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from recipe.prepare.audioset import prepare_audioset
from recipe.prepare.captions import prepare_audiocaps, prepare_clotho, read_dev_clip_ids
from recipe.prepare.esc50 import prepare_esc50, read_held_out_ids
from recipe.prepare.impulse_responses import prepare_impulse_responses
from recipe.prepare.manifest import MANIFEST_PATH, read_manifest
from recipe.prepare.sounds import prepare_sounds
from recipe.prepare.yamnet import prepare_yamnet


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m recipe.prepare", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the data directory to write")
    parser.add_argument("--cache", type=Path, help="the download cache (default: OUT/cache)")
    parser.add_argument("--manifest", type=Path, default=MANIFEST_PATH, help="the table of sound collections")
    options = parser.parse_args(arguments)
    output_directory, cache_directory = options.out, options.cache or options.out / "cache"
    collections = read_manifest(options.manifest)
    dev_clip_ids = read_dev_clip_ids(output_directory / "dev")

    prepare_yamnet(cache_directory, output_directory)
    prepare_audioset(cache_directory, output_directory)
    prepare_audiocaps(cache_directory, output_directory, dev_clip_ids)
    prepare_clotho(cache_directory, output_directory, dev_clip_ids)
    prepare_impulse_responses(cache_directory, output_directory)
    prepare_esc50(cache_directory, output_directory)
    prepare_sounds(cache_directory, output_directory, collections, read_held_out_ids(cache_directory) | dev_clip_ids)


if __name__ == "__main__":
    main()
