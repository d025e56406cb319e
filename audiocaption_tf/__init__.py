"""Describe everyday sounds in a sentence."""

import importlib
from typing import TYPE_CHECKING, Any

from audiocaption_tf.errors import (
    AudiocaptionError,
    AudioError,
    AudioWarning,
    DataError,
    MicrophoneError,
    ModelError,
    UsageError,
)

if TYPE_CHECKING:
    from audiocaption_tf.runtime.caption import Caption, Source
    from audiocaption_tf.runtime.captioner import Captioner, Sound
    from audiocaption_tf.runtime.detector import Detector, SoundEvent
    from audiocaption_tf.runtime.stream import Stream

__version__ = "0.4.0"
__all__ = [
    "AudioError",
    "AudioWarning",
    "AudiocaptionError",
    "Caption",
    "Captioner",
    "DataError",
    "Detector",
    "MicrophoneError",
    "ModelError",
    "Sound",
    "SoundEvent",
    "Source",
    "Stream",
    "UsageError",
]
_MODULES_BY_NAME = {
    "Caption": "caption",
    "Source": "caption",
    "Captioner": "captioner",
    "Sound": "captioner",
    "Stream": "stream",
    "Detector": "detector",
    "SoundEvent": "detector",
}


def __getattr__(name: str) -> Any:
    """Import the runtime on first use, so that `--help` and `serve` load neither LiteRT nor FFmpeg."""
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.runtime.{_MODULES_BY_NAME[name]}"), name)
