"""A query finds the sources that fine-tuning added, whose names the text encoder does not know."""

from types import SimpleNamespace

import pytest

from audiocaption_tf.search.ranking import LABEL_WEIGHT, build_text_query

LABELS = ["zorble", "Pump_2", "ジューサー"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Zorble", ["zorble"]), ("a loud pump 2", ["Pump_2"]), ("pump", []), ("ジューサーの音", ["ジューサー"])],
)
def test_text_query_weights_matching_labels(text, expected):
    model = SimpleNamespace(sources=["dog", *LABELS], metadata={"labels": dict.fromkeys(LABELS, 0.5)})
    weights = build_text_query(model, text).source_weights
    assert [name for name, weight in zip(model.sources, weights, strict=True) if weight == LABEL_WEIGHT] == expected
