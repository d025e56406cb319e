"""The paper's two listening tests (section 4.6): a blinded page for listeners, and the key that unblinds it."""

import random
import uuid
from collections.abc import Mapping, Sequence
from functools import partial
from typing import IO

from audiocaption_tf.data.tokenizer import detokenize, tokenize
from audiocaption_tf.errors import DataError
from audiocaption_tf.evaluation.clips import EvaluationClip
from audiocaption_tf.evaluation.listening_files import (
    ANSWERS_FORMAT,
    ANSWERS_VERSION,
    KEY_FORMAT,
    KEY_VERSION,
    POINTS,
    ListeningKey,
    ListeningTestKind,
    Trial,
)
from audiocaption_tf.evaluation.listening_text import CHOICES, MESSAGES
from audiocaption_tf.evaluation.mp3 import encode_mp3_uri
from audiocaption_tf.evaluation.pages import write_page
from audiocaption_tf.evaluation.parallel import map_in_threads
from audiocaption_tf.files import OutputType

TEST_PAGE = OutputType("a listening test's page", b'<script id="test" type="application/json">')


def build_key(
    kind: ListeningTestKind, clips: Sequence[EvaluationClip], systems: Mapping[str, Sequence[str]], language: str
) -> ListeningKey:
    """Create the trials of a test. Systems that give a clip the same caption share one trial.

    The shuffle is unseeded, so a page cannot be unblinded by generating it again.

    Args:
        kind: `"acceptability"` or `"ab"`.
        clips: The clips to present.
        systems: A caption for each of `clips`, by system name. In an `ab` test the first system is the baseline.
        language: `"en"` or `"ja"`.
    """
    # A missing capital or full stop would identify a human caption.
    texts = {name: [detokenize(tokenize(text, language), language) for text in systems[name]] for name in systems}
    baseline = next(iter(texts)) if kind == "ab" else None
    rated_systems = [name for name in texts if name != baseline]
    rng = random.SystemRandom()
    trials: list[Trial] = []
    ties: list[Trial] = []
    for index, clip in enumerate(clips):
        for text in dict.fromkeys(texts[name][index] for name in rated_systems):
            trial = Trial(clip.names[0], [text], [name for name in rated_systems if texts[name][index] == text])
            if baseline:
                trial.sign = rng.choice((1, -1))
                trial.captions = [text, texts[baseline][index]][:: trial.sign]
            (ties if trial.captions == [text, text] else trials).append(trial)
    if not trials:
        raise DataError("every caption equals the baseline's, so there is nothing to compare")
    rng.shuffle(trials)
    return ListeningKey(
        format=KEY_FORMAT,
        format_version=KEY_VERSION,
        test=uuid.uuid4().hex,
        kind=kind,
        baseline=baseline,
        systems=rated_systems,
        trials=trials,
        ties=ties,
    )


def write_test_page(file: IO[bytes], key: ListeningKey, clips: Sequence[EvaluationClip], language: str) -> None:
    """Write the page for `key` to `file`, with the audio of those `clips` that its trials use."""
    audio_files = {clip.names[0]: clip.file for clip in clips}
    sound_indices = {name: index for index, name in enumerate(dict.fromkeys(trial.clip for trial in key.trials))}
    # An average bit rate encodes about 4 times as fast as a constant one. At a constant 128 kbit/s, the encoder in
    # PyAV 19.2 also fails at the end of most mono clips.
    encode_audio = partial(encode_mp3_uri, sample_rate=44100, bit_rate=96_000, abr="1")
    messages = MESSAGES[language]
    write_page(
        file,
        "listening",
        title=messages[key.kind],
        page_language=language,
        messages=messages,
        sides=["A", "B"] if key.kind == "ab" else [""],
        choices=CHOICES[key.kind, language],
        audio_uris=map_in_threads(encode_audio, [audio_files[name] for name in sound_indices], "Encoding audio"),
        test={
            "id": key.test,
            "trials": [{"sound": sound_indices[trial.clip], "captions": trial.captions} for trial in key.trials],
            "points": POINTS[key.kind],
            "messages": messages,
            "answers_format": {"format": ANSWERS_FORMAT, "format_version": ANSWERS_VERSION},
        },
    )
