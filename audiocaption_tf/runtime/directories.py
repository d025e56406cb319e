"""Find the audio and video files under a directory."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from audiocaption_tf.errors import AudioError, AudioWarning, WarningHandler, emit_warning, format_os_error

# The suffixes that a directory search matches. A file that is named explicitly may have any suffix.
AUDIO_SUFFIXES = frozenset(
    ".3g2 .3ga .3gp .3gpp .aac .ac3 .adts .aif .aifc .aiff .amr .ape .asf .au .avi .awb .bwf .caf .dff .divx .dsf "  # noqa: SIM905
    ".dts .dv .eac3 .ec3 .f4a .f4v .flac .flv .gsm .m2t .m2ts .m4a .m4b .m4r .m4v .mka .mkv .mlp .mov .mp1 .mp2 .mp3 "
    ".mp4 .mpa .mpc .mpeg .mpg .mpga .mts .mxf .nut .oga .ogg .ogm .ogv .ogx .oma .opus .qt .ra .rf64 .rm .rmvb .shn "
    ".snd .sph .spx .tak .thd .ts .tta .vob .voc .w64 .wav .wave .weba .webm .wma .wmv .wtv .wv".split()
)
ENCODED_SUFFIXES = frozenset(suffix.removeprefix(".").encode() for suffix in AUDIO_SUFFIXES)
# A directory search skips these without a warning.
NON_AUDIO_TYPES = ("text/", "image/", "application/json", "application/pdf", "application/xml", "application/x-subrip")
MAX_LISTED_SUFFIXES = 8

type ErrorHandler = Callable[[AudioError], None]


def find_audio_files(
    directory: Path, on_error: ErrorHandler | None = None, on_warning: WarningHandler = emit_warning
) -> list[Path]:
    """Return the sorted paths of the audio and video files under `directory`, excluding hidden ones.

    Args:
        directory: The root of the recursive search.
        on_error: Receives the error for each unreadable directory. With None, the error is raised.
        on_warning: Receives one warning if files were skipped that might contain audio.
    """
    paths, skipped_suffixes = [], []
    for entry in iter_file_entries(directory, on_error):
        path = Path(os.fsdecode(entry.path))
        if has_audio_suffix(entry.name):
            paths.append(path)
        elif not _is_known_non_audio(path):
            skipped_suffixes.append(path.suffix.lower() or "no suffix")
    if skipped_suffixes:
        examples = ", ".join(sorted(set(skipped_suffixes))[:MAX_LISTED_SUFFIXES])
        on_warning(AudioWarning(f"{directory}: skipped {len(skipped_suffixes)} file(s) of unknown type ({examples})"))
    return sorted(paths)


def iter_file_entries(directory: Path, on_error: ErrorHandler | None) -> Iterator[os.DirEntry[bytes]]:
    """Yield every entry under `directory` that is neither hidden, a directory nor a link to a directory.

    The paths are bytes, since creating a `Path` for each file would triple the time of a search query's scan.
    `on_error` is as in `find_audio_files`.
    """
    pending_directories = [os.fsencode(directory)]
    while pending_directories:
        try:
            entries = list(os.scandir(pending_directories.pop()))
        except OSError as cause:
            error = AudioError(f"{os.fsdecode(cause.filename)}: {format_os_error(cause)}")
            if on_error is None:
                raise error from cause
            on_error(error)
            continue
        for entry in entries:
            if entry.name.startswith(b"."):
                continue
            if entry.is_symlink():
                if not Path(os.fsdecode(entry.path)).is_dir():  # `entry.is_dir` raises for a link cycle
                    yield entry
            elif entry.is_dir():
                pending_directories.append(entry.path)
            else:
                yield entry


def has_audio_suffix(file_name: bytes) -> bool:
    """Return whether `file_name` ends in one of `SUFFIXES`, in any letter case."""
    stem, _, suffix = file_name.rpartition(b".")
    return bool(stem) and suffix.lower() in ENCODED_SUFFIXES


def _is_known_non_audio(path: Path) -> bool:
    import mimetypes

    return (mimetypes.guess_file_type(path)[0] or "").startswith(NON_AUDIO_TYPES)
