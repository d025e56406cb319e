"""The steps that the captioner's and the text encoder's `.tflite` files share: conversion, and the appended zip."""

import io
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf


def convert_signatures(
    signatures: Mapping[Callable[..., Any], Sequence[tf.TensorSpec]], models: Iterable[keras.Model]
) -> bytes:
    """Return a float flatbuffer.

    Args:
        signatures: The inputs of each function. A signature has the name of its function.
        models: All models that the functions call.
    """
    module = tf.Module()
    module.weights = [weight.value for model in models for weight in model.variables]
    functions = {
        function.__name__: tf.function(function, autograph=False).get_concrete_function(*inputs)
        for function, inputs in signatures.items()
    }
    with tempfile.TemporaryDirectory() as directory:
        tf.saved_model.save(module, directory, functions)
        return bytes(tf.lite.TFLiteConverter.from_saved_model(directory, signature_keys=list(functions)).convert())


def append_archive(graph: bytes, files: Mapping[str, str]) -> bytes:
    """Return `graph` followed by a zip of `files`, by name. The zip is not compressed, so C can read it in place."""
    buffer = io.BytesIO(graph)
    with zipfile.ZipFile(buffer, "a") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()
