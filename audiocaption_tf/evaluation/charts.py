"""The charts of an evaluation report and of an A/B test."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from audiocaption_tf.evaluation.ratings import VERDICTS
from audiocaption_tf.figures import COMPARISON, save_figure, use_literal_text

MIN_LABELED_PERCENTAGE = 3  # a shorter bar cannot fit its label
VERDICT_COLORS = ("#2166ac", "#92c5de", "#e0e0e0", "#f4a582", "#b2182b")


@use_literal_text()
def write_comparison_chart(summary: Mapping[str, Any], path: Path) -> None:
    """Write the paper's Figure 4 from the result of `summarize_ratings`: a stacked bar of verdicts for each system."""
    figure = Figure(figsize=(7.5, 4.5), dpi=150, layout="constrained")
    axes = figure.subplots()
    rows = [row for row in summary["systems"] if row["answers"]]
    names = [row["system"].replace(", ", ",\n") for row in rows]
    bottoms = np.zeros(len(names))
    for verdict, color in zip(VERDICTS, VERDICT_COLORS, strict=True):
        percentages = [row["percent"][verdict] for row in rows]
        bars = axes.bar(names, percentages, bottom=bottoms, color=color, label=verdict)
        labels = [f"{percentage:.1f}" if percentage >= MIN_LABELED_PERCENTAGE else "" for percentage in percentages]
        axes.bar_label(bars, labels, label_type="center", color="white" if verdict.startswith("much") else "black")
        bottoms = bottoms + percentages
    axes.set(ylim=(0, 100), ylabel="Answers (%)")
    axes.set_title(f"Against {summary['baseline']}; listeners: {summary['listeners']}")
    figure.legend(loc="outside right center", frameon=False, reverse=True)
    save_figure(figure, path, COMPARISON)


def render_specificity_chart(specificities: Mapping[float, Sequence[float]]) -> bytes:
    """Return an SVG scatter plot of `specificities`, which maps each target to the clips' actual values, in nats."""
    figure = Figure(figsize=(5.5, 4), layout="constrained")
    axes = figure.subplots()
    targets = sorted(specificities)
    axes.axline((0, 0), slope=1, color="0.6", linestyle="--", linewidth=1, label="as requested")
    points = np.array([(target, actual) for target in targets for actual in specificities[target]])
    axes.scatter(points[:, 0], points[:, 1], s=12, alpha=0.25, linewidths=0, label="one clip")
    means, deviations = ([statistic(specificities[target]) for target in targets] for statistic in (np.mean, np.std))
    axes.errorbar(targets, means, deviations, color="C1", marker="o", markersize=4, capsize=4, label="mean and SD")
    axes.set(xlabel="Requested specificity (nats)", ylabel="Actual specificity (nats)")
    axes.legend(frameon=False)
    return _render_svg(figure)


@use_literal_text()
def render_confusion_chart(summary: Mapping[str, Any]) -> bytes:
    """Return an SVG of the confusion matrix of `summarize_classes`, shaded by each row's fractions."""
    names, counts = [row["label"] for row in summary["classes"]], np.array(summary["confusion"])
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    size_inches = 3 + 0.3 * len(names)
    figure = Figure(figsize=(size_inches, size_inches), layout="constrained")
    axes = figure.subplots()
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    for row, column in np.argwhere(counts):
        color = "white" if fractions[row, column] > 0.5 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=color)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Predicted", ylabel="Label")
    return _render_svg(figure)


def _render_svg(figure: Figure) -> bytes:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
