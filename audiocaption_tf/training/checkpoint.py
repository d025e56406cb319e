"""`checkpoint.npz`: the weights, the optimizer's variables and the loop's state, in one atomically replaced file."""

import json
import math
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path

import keras
import msgspec
import numpy as np

from audiocaption_tf.errors import DataError, ModelError
from audiocaption_tf.files import write_atomically

CHECKPOINT_FILE = "checkpoint.npz"


@dataclass
class TrainingState:
    fingerprint: str  # of the data and the initial model
    history: list[dict[str, float]] = field(default_factory=list)  # the losses of each finished epoch
    step: int = 0  # the number of finished batches in the current epoch
    best_epoch: int = 0
    best_loss: float = math.inf

    def is_finished(self, max_epochs: int, patience: int) -> bool:
        """Return whether training has reached `max_epochs` or stopped early. A `patience` of 0 never stops it."""
        epoch_count = len(self.history)
        return epoch_count >= max_epochs or epoch_count - self.best_epoch >= (patience or math.inf)


def save_checkpoint(directory: Path, trainer: keras.Model, state: TrainingState) -> None:
    with write_atomically(directory / CHECKPOINT_FILE) as partial_path:
        np.savez(partial_path, json.dumps(asdict(state)), *(variable.numpy() for variable in _list_variables(trainer)))


def restore_checkpoint(directory: Path, trainer: keras.Model, fingerprint: str) -> TrainingState:
    """Assign the variables of `trainer` and return the stored state. Without a checkpoint, return a new one."""
    path = directory / CHECKPOINT_FILE
    if not path.is_file():
        return TrainingState(fingerprint)
    state, values = read_checkpoint(path)
    if state.fingerprint != fingerprint:
        raise DataError(f"the recordings, captions or bundled model have changed since {path}: start a new run")
    variables = _list_variables(trainer)
    if [variable.shape for variable in variables] != [value.shape for value in values]:
        raise ModelError(f"the arrays in {path} do not match the shapes of the model: start a new run")
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
    return state


def read_checkpoint(path: Path) -> tuple[TrainingState, list[np.ndarray]]:
    """Return the loop's state and the values of the trainer's variables. Raises `ModelError` if `path` is damaged."""
    try:
        with np.load(path) as arrays:
            state_json, *values = arrays.values()
        # Unlike msgspec's parser, `json` accepts the `Infinity` of `best_loss`.
        return msgspec.convert(json.loads(str(state_json)), TrainingState), values
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ModelError(f"{path} is damaged") from error


def _list_variables(trainer: keras.Model) -> list[keras.Variable]:
    return [*trainer.weights, *trainer.optimizer.variables]
