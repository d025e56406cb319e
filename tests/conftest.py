"""Tiny untrained models, built once for the whole run. TensorFlow is imported only by tests that request them."""

import dataclasses

import pytest

from audiocaption_tf.cli.startup import disable_onednn

disable_onednn()  # before any test module imports TensorFlow

WORDS = {
    "en": ["a", "dog", ",", "high-pitched", "éclair", "3.5", *(f"word{i}" for i in range(170))],
    "ja": ["犬", "が", "、", "吠える", "テレビ", "の", "音"],
}


def create_tiny_run(preset="edge", language="en", **changes):
    """Return a small run whose random weights give different captions for different sounds."""
    import keras

    from audiocaption_tf.data.vocabulary import Vocabulary
    from audiocaption_tf.models.config import PRESETS
    from audiocaption_tf.training.run import Run

    keras.utils.set_random_seed(0)
    sizes = {"encoder_units": 32, "decoder_units": 64, "word_units": 48, "channels": (4, 8, 32, 32), "max_words": 6}
    sizes |= {"step_units": 32, "source_units": 8}
    config = dataclasses.replace(PRESETS[preset], **sizes | changes)
    levels = {"brief": 10.0, "normal": 40.0, "detailed": 90.0}
    return Run.create(config, Vocabulary.build([WORDS[language]]), levels, language, ["Nothing; CC0"])


@pytest.fixture(scope="session")
def tiny_run():
    """`tiny_run(preset, language, **config changes)` returns a `Run`."""
    return create_tiny_run


@pytest.fixture(scope="session")
def edge_run():
    """Shaped like the bundled model: it has sources, attributes and a calibrated confidence."""
    attributes = (("silence",), ("low", "high"))
    run = create_tiny_run(sources=tuple("abcdefgh"), kinds=((1, 0),), attributes=attributes, budget_periods=(7.0, 24.0))
    return dataclasses.replace(run, calibrated=True)


@pytest.fixture(scope="session")
def edge_export(edge_run, tmp_path_factory):
    """The `ExportReport` of its int8 export. The file is at `.path`."""
    from audiocaption_tf.exporting.export import export

    return export(edge_run, tmp_path_factory.mktemp("export") / "edge.tflite")
