"""Converts the files of a run directory from any earlier format version to the current one. The originals are kept.

Version 2 added config fields. Version 3 replaced the edge encoder. Version 4 renamed config fields, layers and classes.
"""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

FIELD_RENAMES = {
    "facts": "attributes",
    "withheld_share": "condition_dropout_rate",
    "voices": "speech_source_count",
    "tags": "tag_count",
    "situations": "tag_cluster_count",
    "groups": "group_sizes",
    "expects": "has_priors",
}
CLASS_RENAMES = {"Contours": "FrameDescriptors", "Concepts": "SlotSelector"}
WEIGHT_GROUP_RENAMES = {"concepts": "slot_selector"}  # Keras stores weights under the class name in snake case
LAYER_RENAMES = {
    "shape_input": "attribute_input",
    "shape_lstm": "attribute_lstm",
    "shape_output": "attribute_output",
    "shape_hidden": "attribute_hidden_0",
    "shape_deeper": "attribute_hidden_1",
    "shape_logits": "attribute_logits",
    "look": "slot_attention",
    "blend": "output_hidden",
    "spectrum": "projection",
    "phrase": "temporal",
    "mix": "residual",
    "tagger": "tag_scores",
    "situations": "tag_clusters",
    "named": "tag_prior",
    "gist": "embedding_prior",
    "concepts": "slot_selector",
} | {f"first_{state}_{index}": f"initial_{state}_{index}" for state in "hc" for index in range(3)}


def migrate_config(config: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the fields of a `ModelConfig` from those of format `version`. The defaults suit the missing fields."""
    return _rename_fields(config) | ({"edge_version": 1} if version < 3 else {})


def migrate_model_file(path: Path, output_path: Path) -> None:
    """Write the `model.keras` of format 1 to 3 at `path` to `output_path`, with the current class names.

    `LAYER_RENAMES` must be applied to the loaded model.
    """
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(output_path, "w") as output:
        output.writestr("metadata.json", source.read("metadata.json"))
        output.writestr("config.json", json.dumps(json.loads(source.read("config.json"), object_hook=_migrate_layer)))
        output.writestr("model.weights.h5", _migrate_weights(source.read("model.weights.h5")))


def _rename_fields(fields: dict[str, Any]) -> dict[str, Any]:
    return {FIELD_RENAMES.get(name, name): value for name, value in fields.items()}


def _migrate_layer(layer: dict[str, Any]) -> dict[str, Any]:
    """Convert one JSON object of `config.json`, if it is a layer of this package."""
    package, _, class_name = str(layer.get("registered_name")).partition(">")
    if package != "audiocaption":
        return layer
    class_name, config = CLASS_RENAMES.get(class_name, class_name), _rename_fields(layer["config"])
    if class_name == "LabelHead":
        config["config"] = _rename_fields(config["config"])
    return layer | {"class_name": class_name, "registered_name": f"{package}>{class_name}", "config": config}


def _migrate_weights(content: bytes) -> bytes:
    import h5py  # only in the `train` extra

    buffer = io.BytesIO(content)
    with h5py.File(buffer, "r+") as file:
        paths: list[str] = []
        file.visit(paths.append)
        for parent, _, name in (path.rpartition("/") for path in paths):
            if name in WEIGHT_GROUP_RENAMES:
                file[parent].move(name, WEIGHT_GROUP_RENAMES[name])
    return buffer.getvalue()
