"""Inputs for the benchmarks and the tests, made from the clips in `assets/`."""

from pathlib import Path

import av
import numpy as np

from audiocaption_tf.runtime.audio import load_audio

ASSETS = Path(__file__).parents[1] / "assets"
CLIPS = ("rooster.wav", "cough.wav", "cat.wav", "water.mp3", "crow.flac", "dog.wav")


def compose_scene(
    seconds: float, rate: int, gap: float = 3.0, seed: int = 0
) -> tuple[np.ndarray, list[tuple[float, float]]]:
    """Return mono samples at `rate` Hz with `CLIPS` `gap` seconds apart in faint noise, and their spans in seconds."""
    rng = np.random.default_rng(seed)
    samples = rng.normal(0, 3e-4, round(seconds * rate)).astype(np.float32)
    clips = [0.5 * load_audio(ASSETS / name, rate) for name in CLIPS]
    spans: list[tuple[float, float]] = []
    start = round(gap * rate)
    while (end := start + len(clip := clips[(seed + len(spans)) % len(clips)])) <= len(samples):
        samples[start:end] += clip
        spans.append((start / rate, end / rate))
        start = end + round(gap * rate)
    return samples, spans


def write_audio(
    path: Path, samples: np.ndarray, rate: int, codec: str = "pcm_s16le", video: bool = False, **options: str
) -> Path:
    """Write mono or stereo float samples with any FFmpeg codec, with a black video track if `video` is set."""
    layout = "mono" if samples.ndim == 1 else "stereo"
    with av.open(f"file:{path}", "w", container_options=options) as container:
        audio_stream = container.add_stream(codec, rate=rate, layout=layout)
        assert isinstance(audio_stream, av.AudioStream)
        if codec == "libmp3lame":
            audio_stream.codec_context.bit_rate = 96_000  # at its default, PyAV 19.2 fails at the end of most clips
        if video:
            video_stream = container.add_stream("mpeg4", rate=2, width=32, height=32)
            black = np.zeros((32, 32, 3), np.uint8)
            for _ in range(1 + 2 * len(samples) // rate):
                container.mux(video_stream.encode(av.VideoFrame.from_ndarray(black)))
            container.mux(video_stream.encode(None))
        for start in range(0, len(samples), 4096):
            frame = av.AudioFrame.from_ndarray(samples[start : start + 4096].astype("f4").reshape(1, -1), "flt", layout)
            frame.sample_rate, frame.pts = rate, start
            container.mux(audio_stream.encode(frame))
        container.mux(audio_stream.encode(None))
    return path
