"""`options.json` and `checkpoint.npz`: files of every release open, and invalid ones raise `ModelError`."""

import json
import math

import keras
import numpy as np
import pytest

from audiocaption_tf.errors import ModelError
from audiocaption_tf.training.checkpoint import TrainingState, restore_checkpoint, save_checkpoint
from audiocaption_tf.training.options import TrainingOptions

# As 0.1.0 and 0.2.0 wrote them for `--from-scratch`.
RELEASED_OPTIONS = json.loads("""{
 "data": "/data/table.csv", "epochs": 100, "batch_size": 32, "patience": 10, "audio": null, "extra_audio": null,
 "cache": null, "preset": "edge", "lang": "en", "from_scratch": true, "specificity": true, "step_2": true,
 "step_2_batch": null, "budget": null, "replay": true, "augment": true, "spec_augment": false, "skip_bad": false,
 "validation": 0.1, "learning_rate": 0.001, "seed": 0, "credit": null
}""")
RELEASED_STATE = '{"fingerprint": "abc", "history": [{"loss": 2.5}], "step": 3, "best_epoch": 1, "best_loss": Infinity}'


@pytest.mark.parametrize(("added_fields", "edge_version"), [({}, 1), ({"edge_version": 2}, 2)], ids=["0.2.0", "0.3.0"])
def test_released_options_keep_their_values(tmp_path, added_fields, edge_version):
    (tmp_path / "options.json").write_text(json.dumps(RELEASED_OPTIONS | added_fields))
    TrainingOptions.from_run(tmp_path).save(tmp_path)
    assert json.loads((tmp_path / "options.json").read_text()) == RELEASED_OPTIONS | {"edge_version": edge_version}


def test_options_round_trip_with_non_utf8_path(tmp_path):
    options = TrainingOptions.from_arguments(data="caf\udce9.csv", credit="録音")
    options.save(tmp_path)
    assert TrainingOptions.from_run(tmp_path) == options


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "damaged"),
        ("[]", "Expected `object`"),
        ("{}", "missing required field `data`"),
        (json.dumps(RELEASED_OPTIONS | {"epochs": "ten"}), "epochs"),
        (json.dumps(RELEASED_OPTIONS | {"batch_size": 0}), "batch_size"),
        (json.dumps(RELEASED_OPTIONS | {"preset": "huge"}), "preset"),
        (json.dumps(RELEASED_OPTIONS | {"dropout": 0.1}), "newer release.*dropout"),
    ],
)
def test_invalid_options_raise_model_error(tmp_path, text, cause):
    (tmp_path / "options.json").write_text(text)
    with pytest.raises(ModelError, match=cause):
        TrainingOptions.from_run(tmp_path)


def build_model(units):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(units, use_bias=False)])
    model.compile(keras.optimizers.SGD())
    return model


def test_released_checkpoint_restores_state_and_variables(tmp_path):
    np.savez(tmp_path / "checkpoint.npz", RELEASED_STATE, np.float32([[7]]), 9, np.float32(0.5))
    model = build_model(1)
    assert restore_checkpoint(tmp_path, model, "abc") == TrainingState("abc", [{"loss": 2.5}], 3, 1, math.inf)
    assert (model.get_weights()[0].item(), int(model.optimizer.iterations)) == (7, 9)


@pytest.mark.parametrize(("units", "step", "cause"), [(2, 0, "do not match the shapes"), (1, "0", "damaged")])
def test_invalid_checkpoint_raises_model_error(tmp_path, units, step, cause):
    save_checkpoint(tmp_path, build_model(units), TrainingState("abc", step=step))
    with pytest.raises(ModelError, match=cause):
        restore_checkpoint(tmp_path, build_model(1), "abc")
