"""The exceptions and warnings for bad input. Each message is one line that names the cause."""

import warnings
from collections.abc import Callable


class AudiocaptionError(Exception):
    """Base class of this package's exceptions."""


class AudioError(AudiocaptionError):
    """A recording or an array of samples cannot be used."""


class ModelError(AudiocaptionError):
    """A `.tflite` file or a run directory cannot be used."""


class DataError(AudiocaptionError):
    """A caption table, or a file that it references, cannot be used."""


class UsageError(AudiocaptionError):
    """An option or an argument has an invalid value."""


class MicrophoneError(AudiocaptionError):
    """The microphone cannot be opened, or has stopped."""


class AudioWarning(UserWarning):
    """Part of the input was skipped: a damaged or missing interval, another audio track, or files in a directory."""


type WarningHandler = Callable[[AudioWarning], None]


def emit_warning(warning: AudioWarning) -> None:
    """The default `WarningHandler`."""
    warnings.warn(warning, stacklevel=1)


def format_os_error(error: Exception) -> str:
    """Return the cause of an operating system or FFmpeg error in lower case, without its number or file name."""
    return str(getattr(error, "strerror", None) or error).lower()
