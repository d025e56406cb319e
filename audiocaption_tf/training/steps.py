"""Runs a trainer's step function over a sequence of batches, on every replica."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from audiocaption_tf.training.task import BatchLoader


class StepRunner[Spec]:
    """Loads batches through `tf.data`, so that each worker reads only its own replicas' rows.

    Keras's `fit` fails on several machines and cannot start within an epoch, so this calls `strategy.run`.

    Args:
        step: A trainer's `train_step` or `test_step`.
        sample_spec: Any batch, from which the graph's signature is inferred. Only the last axis of an array of rank 2
            or more has a fixed size, and not if the array's name ends in `tokens` or `mask`.
    """

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        step: Callable[..., dict[str, tf.Tensor]],
        load_batch: BatchLoader[Spec],
        sample_spec: Spec,
    ) -> None:
        self._plan: Sequence[Spec] = ()
        signature = {name: _infer_tensor_spec(name, rows) for name, rows in load_batch(sample_spec, 0, 1).items()}

        def build_dataset(context: tf.distribute.InputContext) -> tf.data.Dataset:
            replica_count = context.num_replicas_in_sync
            replicas = np.arange(replica_count).reshape(context.num_input_pipelines, -1)[context.input_pipeline_id]
            return tf.data.Dataset.from_generator(
                lambda: (load_batch(spec, replica, replica_count) for spec in self._plan for replica in replicas),
                output_signature=signature,
            ).prefetch(2 * len(replicas))

        def run_step(batch: dict[str, tf.Tensor]) -> tf.Tensor:
            return strategy.experimental_local_results(strategy.run(step, (batch,))["loss"])[0]

        self._dataset = strategy.distribute_datasets_from_function(build_dataset)
        self._run_step = tf.function(run_step, input_signature=[self._dataset.element_spec])

    def __call__(self, plan: Sequence[Spec]) -> Iterator[float]:
        """Run the step on each batch of `plan`, and yield the running mean of the loss."""
        self._plan = plan
        batches = iter(self._dataset)
        return (float(self._run_step(next(batches))) for _ in plan)


def _infer_tensor_spec(name: str, rows: np.ndarray) -> tf.TensorSpec:
    has_fixed_width = rows.ndim > 1 and not name.endswith(("tokens", "mask"))
    return tf.TensorSpec((None,) * (rows.ndim - 1) + (rows.shape[-1] if has_fixed_width else None,), rows.dtype)
