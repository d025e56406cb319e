"""The optimizer and learning-rate schedule that every stage uses."""

from collections.abc import Sequence

import keras

from recipe.muon import Muon


def build_optimizer(
    learning_rate: float, step_count: int, weight_decay: float = 0.05, matrices: Sequence[keras.Variable] = ()
) -> keras.Optimizer:
    """Return Muon on `matrices` and AdamW on the other weights, with warm-up and cosine decay over `step_count`."""
    warmup_steps = min(200, step_count // 10)
    schedule = keras.optimizers.schedules.CosineDecay(
        learning_rate / 20, step_count - warmup_steps, 0.01, warmup_target=learning_rate, warmup_steps=warmup_steps
    )
    optimizer = Muon(schedule, weight_decay=weight_decay, beta_2=0.99, matrices=matrices)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    return optimizer
