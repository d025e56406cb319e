"""The CPU time of each Python call on one thread, beside that of YAMNet's labels for the same 10 s.

python -m benchmarks.clip [--yamnet yamnet.tflite] [--whisper]
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import av
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from audiocaption_tf import Captioner
from benchmarks import timing
from test_support.audio_files import compose_scene, write_audio

SAMPLE_RATE, FILE_SAMPLE_RATE = 16000, 48000
CODECS = {"wav": "pcm_s16le", "flac": "flac", "mp3": "libmp3lame", "m4a": "aac"}
WHISPER_MODEL = "openai/whisper-tiny"
YAMNET_WINDOW_SAMPLES, YAMNET_HOP_SAMPLES = 15600, 7680
BASELINE = "caption, 10 s of 16 kHz samples"

type Call = Callable[[], object]


def build_yamnet_call(path: str, samples: np.ndarray) -> Call:
    """Return a call that labels each complete 0.975 s window of `samples`, at a hop of 0.48 s."""
    interpreter = Interpreter(path, num_threads=1)
    interpreter.allocate_tensors()
    input_index, output_index = (
        interpreter.get_input_details()[0]["index"],
        interpreter.get_output_details()[0]["index"],
    )

    def score_window(window: np.ndarray) -> np.ndarray:
        interpreter.set_tensor(input_index, window)
        interpreter.invoke()
        return np.asarray(interpreter.get_tensor(output_index))

    windows = np.lib.stride_tricks.sliding_window_view(samples, YAMNET_WINDOW_SAMPLES)[::YAMNET_HOP_SAMPLES]
    return lambda: np.mean([score_window(window) for window in windows], axis=0).argmax()


def build_whisper_call(samples: np.ndarray) -> Call:
    """Return a call that decodes 12 tokens with whisper-tiny."""
    import torch
    from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

    torch.set_num_threads(1)
    front_end = WhisperFeatureExtractor.from_pretrained(WHISPER_MODEL)
    model = WhisperForConditionalGeneration.from_pretrained(WHISPER_MODEL)

    def transcribe_samples() -> object:
        features = front_end(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        return model.generate(features, language="en", min_new_tokens=12, max_new_tokens=12)

    return transcribe_samples


def decode_file(path: Path) -> None:
    """Decode every frame with PyAV and discard it: the lower bound of what a file costs."""
    with av.open(path) as container:
        for _ in container.decode(audio=0):
            pass


def build_calls(captioner: Captioner, samples: np.ndarray, directory: Path) -> dict[str, Call]:
    """Return the calls to time, by name. Their input files are written to `directory`."""
    stereo = compose_scene(10, FILE_SAMPLE_RATE, gap=0.5)[0][:, None] * np.array([1, 0.7], np.float32)
    click = (np.random.default_rng(0).normal(0, 0.3, 3200) * np.exp(-np.arange(3200) / 100)).astype(np.float32)
    sound = captioner.hear(samples, SAMPLE_RATE)
    calls: dict[str, Call] = {
        BASELINE: partial(captioner.caption, samples, SAMPLE_RATE),
        "caption, 0.2 s click": partial(captioner.caption, click, SAMPLE_RATE),
        "caption, detailed": partial(captioner.caption, samples, SAMPLE_RATE, "detailed"),
        "timeline": partial(captioner.timeline, samples, SAMPLE_RATE),
        "describe, brief": partial(sound.describe, "brief"),
        "describe, detailed": partial(sound.describe, "detailed"),
        "caption, 48 kHz stereo samples": partial(captioner.caption, stereo, FILE_SAMPLE_RATE),
    }
    for suffix, codec in CODECS.items():
        path = write_audio(directory / f"clip.{suffix}", stereo, FILE_SAMPLE_RATE, codec)
        calls[f"caption, 48 kHz stereo {suffix}"] = partial(captioner.caption, path)
        calls[f"  decoding alone, {suffix}"] = path.read_bytes if suffix == "wav" else partial(decode_file, path)
    if "detect" in captioner.model.signatures:
        calls["create_detector and feed"] = lambda: captioner.create_detector(SAMPLE_RATE).feed(samples)
        calls["embed_audio"] = partial(captioner.embed_audio, samples, SAMPLE_RATE)
        calls["embed_text, one query"] = partial(captioner.embed_text, ["a heavy door closes"])
    return calls


def main() -> None:
    parser = timing.build_parser(__doc__)
    parser.add_argument("--yamnet", help="Google's yamnet.tflite, which takes 15,600 samples")
    parser.add_argument("--whisper", action="store_true", help=f"time {WHISPER_MODEL}; needs torch and transformers")
    args = parser.parse_args()
    samples = compose_scene(10, SAMPLE_RATE, gap=0.5)[0]
    with tempfile.TemporaryDirectory() as directory:
        calls = build_calls(Captioner(args.model), samples, Path(directory))
        if args.yamnet:
            calls["YAMNet's labels"] = build_yamnet_call(args.yamnet, samples)
        durations = timing.measure_milliseconds(calls, 3 if args.quick else 100)
    if args.whisper:  # in separate rounds, because it evicts the other calls' data from the CPU's caches
        whisper_calls = {"whisper-tiny, 12 tokens": build_whisper_call(samples)}
        durations |= timing.measure_milliseconds(whisper_calls, 1 if args.quick else 10)
    for name, milliseconds in durations.items():
        print(f"{name:34}{milliseconds:8.2f} ms {milliseconds / durations[BASELINE]:7.2f} x the first row")


if __name__ == "__main__":
    main()
