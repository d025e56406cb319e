"""The training loop of every task: steps, validation, early stopping, checkpoints and logs."""

import math
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import tensorflow as tf

from audiocaption_tf.errors import UsageError
from audiocaption_tf.training.checkpoint import TrainingState, restore_checkpoint, save_checkpoint
from audiocaption_tf.training.curves import plot_curves, write_summaries
from audiocaption_tf.training.devices import is_chief
from audiocaption_tf.training.progress import track_progress
from audiocaption_tf.training.steps import StepRunner
from audiocaption_tf.training.task import Task

CHECKPOINT_INTERVAL_SECONDS = 120.0  # within an epoch; the end of each epoch is saved too
PLOT_INTERVAL_SECONDS = 60.0  # a plot can take longer than an epoch of a small corpus
SAMPLE_INTERVAL_EPOCHS = 5
MIN_IMPROVEMENT = 0.01  # in validation loss


class TrainingLoop[Spec]:
    """Trains `task` into `output_directory`, resuming from its checkpoint if there is one. Only the chief writes."""

    def __init__(self, task: Task[Spec], output_directory: Path, strategy: tf.distribute.Strategy | None = None):
        self.task, self.output_directory = task, output_directory
        self.strategy = strategy or tf.distribute.get_strategy()
        self.is_chief = is_chief(self.strategy)
        self.state = restore_checkpoint(output_directory, task.trainer, task.fingerprint)
        self._runners: dict[str, StepRunner[Spec]] = {}
        self._last_plot_time = time.monotonic()

    @property
    def is_finished(self) -> bool:
        return self.state.is_finished(self.task.epoch_count, self.task.patience)

    def train(self) -> TrainingState:
        task, state = self.task, self.state
        while not self.is_finished:
            losses = self._train_epoch() | self._validate()
            is_past_min_steps = state.step * len(state.history) >= task.min_steps
            state.history.append(losses)
            state.step = 0
            is_compared = task.validation_plan and is_past_min_steps
            if not is_compared or losses["val_loss"] < state.best_loss - MIN_IMPROVEMENT:
                state.best_epoch, state.best_loss = len(state.history), losses.get("val_loss", math.inf)
            if self.is_chief:
                self._save_epoch()
                self._print_epoch()
        return state

    def _run_steps(self, step_name: str, plan: Sequence[Spec], start: int = 0) -> Iterator[float]:
        if step_name not in self._runners:
            step = getattr(self.task.trainer, step_name)
            self._runners[step_name] = StepRunner(self.strategy, step, self.task.load_batch, plan[0])
        self.task.trainer.reset_metrics()
        return self._runners[step_name](plan[start:])

    def _train_epoch(self) -> dict[str, float]:
        state, trainer = self.state, self.task.trainer
        plan = self.task.plan_epoch(len(state.history))
        description, last_save_time = f"epoch {len(state.history) + 1}/{self.task.epoch_count}", time.monotonic()
        losses = self._run_steps("train_step", plan, state.step)
        with track_progress(losses, description, "batch", total=len(plan), initial=state.step) as progress_bar:
            for loss in progress_bar:
                if not math.isfinite(loss):
                    raise UsageError(f"the loss is {loss} in {description}: restart with a lower --learning-rate")
                state.step += 1
                progress_bar.set_postfix(loss=f"{loss:.2f}", refresh=False)
                is_save_due = time.monotonic() - last_save_time >= CHECKPOINT_INTERVAL_SECONDS
                if self.is_chief and is_save_due and state.step < len(plan):
                    save_checkpoint(self.output_directory, trainer, state)
                    last_save_time = time.monotonic()
        return {metric.name: float(metric.result()) for metric in trainer.metrics}

    def _validate(self) -> dict[str, float]:
        trainer, plan = self.task.trainer, self.task.validation_plan
        if not plan:
            return {}
        list(track_progress(self._run_steps("test_step", plan), "validation", "batch", total=len(plan)))
        return {f"val_{metric.name}": float(metric.result()) for metric in trainer.metrics if metric.name != "step_2"}

    def _save_epoch(self) -> None:
        """The checkpoint is written last, so a run that is killed here repeats the epoch and writes the same files."""
        task, state, directory = self.task, self.state, self.output_directory
        if task.save_best and state.best_epoch == len(state.history):
            task.save_best(directory)
        write_summaries(directory, len(state.history), state.history[-1])
        if self.is_finished or time.monotonic() - self._last_plot_time >= PLOT_INTERVAL_SECONDS:
            plot_curves(directory, state.history)
            self._last_plot_time = time.monotonic()
        save_checkpoint(directory, task.trainer, state)

    def _print_epoch(self) -> None:
        task, epoch, losses = self.task, len(self.state.history), self.state.history[-1]
        line = f"epoch {epoch}/{task.epoch_count}: loss {losses['loss']:.2f}"
        if task.validation_plan:
            line += f", validation loss {losses['val_loss']:.2f}" + " (saved)" * (self.state.best_epoch == epoch)
        print(line, file=sys.stderr)
        if task.format_samples and (epoch % SAMPLE_INTERVAL_EPOCHS == 0 or epoch in (1, task.epoch_count)):
            print(*task.format_samples(), sep="\n", file=sys.stderr)
