"""Captions evaluation clips at several specificities, on every core."""

import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from audiocaption_tf.cli.batch import process_files
from audiocaption_tf.cli.options import load_captioner
from audiocaption_tf.errors import AudioError, AudioWarning, emit_warning
from audiocaption_tf.evaluation.clips import EvaluationClip
from audiocaption_tf.evaluation.parallel import map_in_threads, show_progress
from audiocaption_tf.runtime.audio import iter_audio_chunks
from audiocaption_tf.runtime.caption import Caption
from audiocaption_tf.runtime.captioner import Sound
from audiocaption_tf.runtime.model import Model, Specificity

# Threads start at once, but hold the GIL for about 15% of the work. This many clips amortize starting processes.
MIN_PROCESS_POOL_CLIPS = 128

type _ClipEvent = Caption | AudioWarning | AudioError


class CaptionedClips(NamedTuple):
    """The readable `clips`, a caption of each for every specificity, and an error message for each other clip."""

    clips: list[EvaluationClip]
    captions: dict[Specificity, list[Caption]]
    errors: list[str]


def parse_specificities(model: Model, arguments: Sequence[str]) -> list[Specificity]:
    """Validate and deduplicate specificity arguments. Level names stay strings, and numbers become floats."""
    parsed = ((text.strip().lower(), model.parse_specificity(text)) for text in arguments)
    return list(dict.fromkeys(name if name in ("auto", *model.levels) else nats for name, nats in parsed))


def caption_clips(
    model_path: Path, clips: Sequence[EvaluationClip], specificities: Sequence[Specificity]
) -> CaptionedClips:
    """Encode each of `clips` once, and decode it at each of `specificities`, which are distinct."""
    result = CaptionedClips([], {specificity: [] for specificity in specificities}, [])
    with closing(_caption_files(model_path, specificities, [str(clip.file) for clip in clips])) as file_events:
        for clip, events in zip(clips, file_events, strict=True):
            captions = []
            for event in events:
                if isinstance(event, AudioWarning):
                    emit_warning(event)
                elif isinstance(event, AudioError):
                    result.errors.append(f"line {clip.line}: {event}" if clip.line else str(event))
                else:
                    captions.append(event)
            if captions:
                result.clips.append(clip)
                for column, caption in zip(result.captions.values(), captions, strict=True):
                    column.append(caption)
    return result


def caption_at_auto(model_path: Path, clips: Sequence[EvaluationClip]) -> list[Caption]:
    """Return a second model's captions of `clips`, which `caption_clips` has found readable."""
    return caption_clips(model_path, clips, ["auto"]).captions["auto"]


def _caption_files(
    model_path: Path, specificities: Sequence[Specificity], files: list[str]
) -> Generator[Iterable[_ClipEvent]]:
    @cache  # one model for each thread, since a shared one would serialize inference on its lock
    def load_model(thread_id: int) -> Model:
        return Model(model_path)

    def caption_in_thread(file: str) -> list[_ClipEvent]:
        return _caption_file(load_model(threading.get_ident()), specificities, file)

    if len(files) < MIN_PROCESS_POOL_CLIPS:
        yield from map_in_threads(caption_in_thread, files, "Captioning")
        return
    create_function = partial(_create_worker_function, model_path, specificities)
    with closing(process_files(caption_in_thread, create_function, files, None)) as file_events:
        yield from show_progress(file_events, len(files), "Captioning")


def _create_worker_function(
    model_path: Path, specificities: Sequence[Specificity]
) -> Callable[[str], list[_ClipEvent]]:
    return partial(_caption_file, load_captioner(str(model_path), None).model, specificities)


def _caption_file(model: Model, specificities: Sequence[Specificity], file: str) -> list[_ClipEvent]:
    """Return the warnings of `file`, then either its caption at each of `specificities` or its error."""
    events: list[_ClipEvent] = []
    try:
        sound = Sound.from_chunks(model, iter_audio_chunks(file, None, model.sample_rate, None, events.append))
    except AudioError as error:
        return [*events, error]
    return [*events, *map(sound.describe, specificities)]
