"""Formats results as text. A `summary` is the JSON of `evaluate` or of `rate results`."""

from collections.abc import Mapping, Sequence
from typing import Any

from audiocaption_tf.runtime.caption import Caption

METRICS = {"bleu": "BLEU", "cider_d": "CIDEr-D", "rouge_l": "ROUGE-L"}

type Table = list[list[str]]  # rows of cells; the first row is the header


def format_headline(summary: Mapping[str, Any]) -> str:
    """Return the system's name with the clip and reference counts."""
    skipped = f"; clips skipped: {summary['skipped']}" if summary["skipped"] else ""
    if "references" not in summary:
        return f"{summary['system']} (clips: {summary['labels']['clips']}{skipped}; language: {summary['language']})"
    counts = f"clips: {summary['clips']}; references: {summary['references']}{skipped}"
    condition = f" at {format_condition(summary['conditions'][0]['asked'])}" if summary["conditions"] else ""
    return f"{summary['system']}{condition} ({counts}; language: {summary['language']})"


def build_scores_table(summary: Mapping[str, Any]) -> Table:
    """Tabulate the main scores with their intervals."""
    table = [["Metric", "Score", "95% interval"]]
    for key, name in METRICS.items():
        bounds = summary["intervals"].get(key)
        interval = " to ".join(map(format_number, bounds)) if bounds else format_number(None)
        table.append([name, format_number(summary[key]), interval])
    return table


def build_conditions_table(summary: Mapping[str, Any]) -> Table:
    """Join the paper's Tables 3 and 4. The result is empty if there are neither conditions nor a human row."""
    rows = [(format_condition(row["asked"]), row) for row in summary["conditions"]]
    columns = {"specificity_mean": "Specificity", "specificity_sd": "SD"} | METRICS if rows else METRICS
    if human := summary["human"]:
        coverage = "" if human["clips"] == summary["clips"] else f", {human['clips']} of the clips"
        rows.append((f"Human (leave-one-out{coverage})", human))
    body = [[name, *(format_number(row[key]) for key in columns)] for name, row in rows]
    return [["Captions", *columns.values()], *body] if body else []


def build_ratings_table(summary: Mapping[str, Any]) -> Table:
    """Return the paper's Table 5, or for an A/B test the values of its Figure 4."""
    verdicts = [f"{verdict} %" for verdict in summary["systems"][0].get("percent", {})]
    table = [["Captions", "Answers", "Mean", "SD", *verdicts]]
    for row in summary["systems"]:
        percentages = map(format_number, row.get("percent", {}).values())
        moments = format_number(row["mean"], 2), format_number(row["sd"], 2)
        table.append([row["system"], str(row["answers"]), *moments, *percentages])
    return table


def format_number(value: float | None, decimals: int = 1) -> str:
    """Format a cell; None becomes a dash."""
    return "-" if value is None else f"{value:.{decimals}f}"


def format_list(items: Sequence[str], max_count: int = 5) -> str:
    """Join the first `max_count` of `items`, with an ellipsis for any others."""
    return ", ".join(items[:max_count]) + ", ..." * (len(items) > max_count)


def format_condition(specificity: str | float) -> str:
    """Return a level's name unchanged, or a number of nats as `c = 50`."""
    return specificity if isinstance(specificity, str) else f"c = {specificity:g}"


def group_texts(captions: Mapping[str | float, Sequence[Caption]]) -> dict[str, list[str]]:
    """Convert captions by target specificity to their texts by condition name."""
    return {format_condition(target): [caption.text for caption in column] for target, column in captions.items()}


def format_table(table: Table) -> str:
    """Align the first column left and the others right."""
    first_width, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    rows = ([name.ljust(first_width), *map(str.rjust, cells, widths, strict=True)] for name, *cells in table)
    return "\n".join(map("  ".join, rows))
