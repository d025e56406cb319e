"""The losses of each epoch, as TensorBoard events and as a plot."""

import errno
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import tensorflow as tf
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from audiocaption_tf.files import write_atomically

TITLES = {"loss": "Step 1 loss", "generation": "L_gen, nats", "specificity": "L_sp, nats²", "step_2": "Step 2 loss"}


def write_summaries(directory: Path, epoch: int, losses: dict[str, float]) -> None:
    """Append the `losses` of `epoch` to the event file in `directory/tensorboard`."""
    log_directory = directory / "tensorboard"
    try:
        writer = _get_summary_writer(log_directory.absolute())
        with writer.as_default(step=epoch):
            for name, value in losses.items():
                tf.summary.scalar(name, value)
        writer.flush()
    except tf.errors.OpError as error:
        raise OSError(errno.EIO, error.message, str(log_directory)) from error


def plot_curves(directory: Path, history: Sequence[dict[str, float]]) -> None:
    """Replace `directory/curves.png`. `history` has the losses of each epoch."""
    titles = {name: title for name, title in TITLES.items() if name in history[-1]}
    figure = Figure((3.5 * len(titles), 3.2), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, len(titles), squeeze=False)[0], titles.items(), strict=True):
        for key, label in ((name, "training"), (f"val_{name}", "validation")):
            if key in history[-1]:
                axes.plot(range(1, len(history) + 1), [losses[key] for losses in history], ".-", label=label)
        axes.set(title=title, xlabel="epoch", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.axes[0].legend()
    with write_atomically(directory / "curves.png") as partial_path:
        figure.savefig(partial_path)


@lru_cache(maxsize=1)
def _get_summary_writer(log_directory: Path) -> tf.summary.SummaryWriter:
    return tf.summary.create_file_writer(str(log_directory))
