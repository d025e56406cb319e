"""Draw a recording's spectrogram with its captions over it."""

import textwrap
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from audiocaption_tf.cli import print_diagnostic
from audiocaption_tf.cli.formats import escape_unprintable, format_timestamp
from audiocaption_tf.errors import UsageError
from audiocaption_tf.figures import SPECTROGRAM, save_figure, use_literal_text
from audiocaption_tf.runtime.audio import iter_audio_chunks
from audiocaption_tf.runtime.caption import Caption
from audiocaption_tf.runtime.model import BlockBuffer

SAMPLE_RATE, WINDOW_SAMPLES, HOP_SAMPLES = 16000, 512, 128
MIN_CLOCK_FORMAT_SECONDS = 120  # from this duration, the time axis shows HH:MM:SS
MAX_COLUMNS = 8192
RANGE_DB = 80
LABEL_ROW_COUNT = 5
PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def check_output_path(output_path: Path) -> None:
    """Raise `UsageError` if the plot could not be saved, before a long recording is captioned for it."""
    if output_path.suffix.lower() not in PLOT_SUFFIXES:
        raise UsageError(f"{output_path}: --plot writes {', '.join(PLOT_SUFFIXES)}")
    if not output_path.parent.is_dir():
        raise UsageError(f"{output_path}: there is no directory {output_path.parent}")
    SPECTROGRAM.check_replaceable(output_path)


def draw_plot(file: str, captions: list[Caption], output_path: Path, track: int | None = None) -> None:
    """Write the spectrogram of `track` in `file`, labeled with `captions`, to `output_path`."""
    with use_literal_text():
        figure = Figure(figsize=(min(max(12, len(captions) * 1.3), 100), 5.5), dpi=110, layout="constrained")
        axes = figure.subplots()
        _draw_spectrogram(axes, *compute_spectrogram(file, track))
        axes.set_title(escape_unprintable(Path(file).name), loc="left")
        figure.draw_without_rendering()  # fixes the layout, so that labels can be measured
        if omitted_count := _draw_labels(axes, captions):
            print_diagnostic(
                f"{output_path}: {omitted_count} of {len(captions)} sounds are marked without their text, "
                "which did not fit"
            )
        save_figure(figure, output_path, SPECTROGRAM)


def _draw_spectrogram(axes: Axes, power: np.ndarray, seconds: float) -> None:
    decibels = 10 * np.log10(power.T + 1e-9)
    max_db = max(float(decibels.max()), 0)
    extent = (0, seconds, 0, SAMPLE_RATE / 2000)
    axes.imshow(decibels, "magma", aspect="auto", origin="lower", extent=extent, vmin=max_db - RANGE_DB, vmax=max_db)
    axes.set(xlabel="Time (s)", ylabel="Frequency (kHz)")
    if seconds >= MIN_CLOCK_FORMAT_SECONDS:
        axes.set_xlabel("Time")
        axes.xaxis.set_major_formatter(lambda value, _: format_timestamp(value)[:-4])


def compute_spectrogram(file: str, track: int | None = None) -> tuple[np.ndarray, float]:
    """Return power `(columns, bins)` and the duration in seconds. Columns are max-pooled, to bound memory."""
    hop_buffer, window_function = BlockBuffer(HOP_SAMPLES), np.hanning(WINDOW_SAMPLES).astype(np.float32)
    buffered = np.zeros(WINDOW_SAMPLES // 2, np.float32)
    image = np.zeros((MAX_COLUMNS, WINDOW_SAMPLES // 2 + 1), np.float32)
    frame_count, frames_per_column = 0, 1
    for chunk in iter_audio_chunks(file, None, SAMPLE_RATE, track):
        buffered = np.concatenate([buffered, hop_buffer.feed(chunk).ravel()])
        if len(buffered) < WINDOW_SAMPLES:
            continue
        windows = np.lib.stride_tricks.sliding_window_view(buffered, WINDOW_SAMPLES)[::HOP_SAMPLES]
        buffered = buffered[len(windows) * HOP_SAMPLES :]
        while frame_count + len(windows) > MAX_COLUMNS * frames_per_column:
            image = np.vstack([np.maximum(image[::2], image[1::2]), np.zeros_like(image[::2])])
            frames_per_column *= 2
        columns, starts = np.unique((frame_count + np.arange(len(windows))) // frames_per_column, return_index=True)
        power = np.maximum.reduceat(np.abs(np.fft.rfft(windows * window_function)) ** 2, starts)
        image[columns] = np.maximum(image[columns], power)
        frame_count += len(windows)
    return image[: max(1, -(-frame_count // frames_per_column))], max(hop_buffer.sample_count, 1) / SAMPLE_RATE


def _draw_labels(axes: Axes, captions: list[Caption]) -> int:
    """Mark each caption's span, with its text in the highest free row. Return the number of omitted texts."""
    axes_box, row_ends, omitted_count = axes.get_window_extent(), [-np.inf] * LABEL_ROW_COUNT, 0
    transform = axes.get_xaxis_transform()
    box_style = {"boxstyle": "round,pad=0.3", "facecolor": "white", "edgecolor": "none", "alpha": 0.88}
    for caption in captions:
        text = textwrap.fill(caption.text, 44 if caption.text.isascii() else 22)
        label = axes.text(caption.start, 0, text, transform=transform, va="top", size=9, bbox=box_style)
        label.set_in_layout(False)
        label_box = label.get_window_extent()
        left = max(axes_box.x0 + 8, min(label_box.x0 + 4, axes_box.x1 - label_box.width - 8))
        row = next((row for row in range(LABEL_ROW_COUNT) if row_ends[row] < left), None)
        height = 0.98 - 0.17 * (LABEL_ROW_COUNT if row is None else row)
        axes.plot(
            [caption.start, caption.end],
            [height] * 2,
            transform=transform,
            color="#5ee0ff",
            lw=3,
            scalex=False,
            scaley=False,
        )
        if row is None:
            label.remove()
            omitted_count += 1
        else:
            label.set_position((transform.inverted().transform((left, 0))[0], height - 0.025))
            row_ends[row] = left + label_box.width + 14
    return omitted_count
