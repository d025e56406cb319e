"""The compact form of a run that ships in the package, for fine-tuning.

A directory has `encoder.npz`, which all languages share, `decoder_LANG.npz` and `run_LANG.json` for each language, and
`replay.npz`, latents of many kinds of sound. Arrays are float16. `negatives.npz` holds int8 arrays of `Negatives`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from audiocaption_tf.errors import ModelError
from audiocaption_tf.files import write_atomically
from audiocaption_tf.models.encoder import get_fingerprint
from audiocaption_tf.models.weights import get_named_weights, set_named_weights
from audiocaption_tf.runs.metadata import RunMetadata
from audiocaption_tf.runtime.model import BUNDLED_DIRECTORY
from audiocaption_tf.training.run import Run, build_run_kwargs

NEGATIVES_FILE = "negatives.npz"
NEGATIVE_LEVELS = 2.5  # quantization levels for each standard deviation


class Negatives(NamedTuple):
    """The encoder's outputs for sounds that a label must not match. Neighboring steps may be of one recording."""

    embeddings: np.ndarray  # (clips, encoder_units), scaled as in a latent
    steps: np.ndarray  # (steps, step_units)


def save_bundle(run: Run, directory: Path = BUNDLED_DIRECTORY) -> None:
    _write_arrays(directory / "encoder.npz", get_named_weights(run.encoder))
    _write_arrays(directory / f"decoder_{run.language}.npz", get_named_weights(run.decoder))
    run.get_metadata().write(directory / f"run_{run.language}.json")


def load_bundle(language: str = "en", directory: Path = BUNDLED_DIRECTORY) -> Run:
    run = Run.create(**build_run_kwargs(RunMetadata.read_bundled(language, directory)))
    set_named_weights(run.encoder, _read_arrays(directory / "encoder.npz"))
    set_named_weights(run.decoder, _read_arrays(directory / f"decoder_{language}.npz"))
    return run


def save_replay(latents: np.ndarray, directory: Path = BUNDLED_DIRECTORY) -> None:
    """Store the encoder's latents `(sounds, z)` that fine-tuning replays."""
    _write_arrays(directory / "replay.npz", {"latents": latents})


def load_replay(directory: Path = BUNDLED_DIRECTORY) -> np.ndarray:
    return _read_arrays(directory / "replay.npz")["latents"]


def save_negatives(negatives: Negatives, run: Run, directory: Path = BUNDLED_DIRECTORY) -> None:
    arrays = {}
    for name, values in negatives._asdict().items():
        arrays[f"{name}_scale"] = scale = values.std() / NEGATIVE_LEVELS
        arrays[name] = np.round(values / scale).clip(-127, 127).astype(np.int8)
    with write_atomically(directory / NEGATIVES_FILE) as partial_path:
        np.savez_compressed(partial_path, fingerprint=get_fingerprint(run.encoder), **arrays)


def load_negatives(run: Run, directory: Path = BUNDLED_DIRECTORY) -> Negatives:
    """Raises `ModelError` if they are from another encoder than that of `run`."""
    with np.load(directory / NEGATIVES_FILE) as arrays:
        if not np.array_equal(arrays["fingerprint"], get_fingerprint(run.encoder)):
            raise ModelError(f"{directory / NEGATIVES_FILE} is from another encoder: rebuild the bundle")
        return Negatives(*(arrays[name] * arrays[f"{name}_scale"] for name in Negatives._fields))


def _write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with write_atomically(path) as partial_path:
        np.savez_compressed(
            partial_path, allow_pickle=False, **{name: array.astype(np.float16) for name, array in arrays.items()}
        )


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as arrays:
        return {name: array.astype(np.float32) for name, array in arrays.items()}
