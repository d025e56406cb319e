"""The interface between the training loop and a task, such as captioning, fine-tuning or distillation."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

type Batch = Mapping[str, tf.Tensor]
type BatchLoader[Spec] = Callable[[Spec, int, int], dict[str, np.ndarray]]


@dataclass(frozen=True, kw_only=True)
class Task[Spec]:
    """A `Spec` determines one batch, so that a run resumes at any step.

    Attributes:
        trainer: A compiled model whose `train_step` and `test_step` take a batch and return a mean `loss`.
        plan_epoch: Returns the batches of an epoch from its index.
        load_batch: Returns one replica's rows from a spec, the replica's index and the replica count.
        epoch_count: The maximum number of epochs.
        fingerprint: Changes with the data or the initial model; a checkpoint with another one is rejected.
        validation_plan: The validation batches. Without any, the last weights are the best.
        patience: The number of epochs without improvement that stops training; 0 for no limit.
        min_steps: The number of steps before validation may prefer an earlier epoch.
        save_best: Writes the current weights into the output directory.
        format_samples: Returns lines of sample output from the current weights.
    """

    trainer: keras.Model
    plan_epoch: Callable[[int], Sequence[Spec]]
    load_batch: BatchLoader[Spec]
    epoch_count: int
    fingerprint: str = ""
    validation_plan: Sequence[Spec] = ()
    patience: int = 0
    min_steps: int = 0
    save_best: Callable[[Path], None] | None = None
    format_samples: Callable[[], Iterable[str]] | None = None
