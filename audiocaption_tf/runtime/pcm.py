"""Convert linear PCM bytes to arrays. This is several times faster than FFmpeg, and avoids importing it."""

from collections.abc import Iterable, Iterator

import numpy as np

from audiocaption_tf.runtime.media_input import PcmFormat

# Keyed by FFmpeg's name of the encoding: the NumPy type, and the bytes per stored sample.
SAMPLE_TYPES = {"u8": ("u1", 1)} | {
    f"{name}{suffix}": (f"{byte_order}{type_code}", int(name[1:]) // 8)
    for name, type_code in {"s16": "i2", "s24": "i4", "s32": "i4", "f32": "f4", "f64": "f8"}.items()
    for suffix, byte_order in {"le": "<", "be": ">"}.items()
}


def iter_pcm_frames(blocks: Iterable[bytes], pcm_format: PcmFormat, frame_multiple: int = 1) -> Iterator[np.ndarray]:
    """Yield `(frames, channels)` arrays as the bytes arrive. Drop a final partial frame.

    Args:
        blocks: The sample data, split at any positions.
        pcm_format: Its `encoding` must be in `SAMPLE_TYPES`.
        frame_multiple: The length of every array but the last is a multiple of this.
    """
    dtype, sample_bytes = SAMPLE_TYPES[pcm_format.encoding]
    frame_bytes, data = sample_bytes * pcm_format.channel_count, b""

    def convert_frames(frame_count: int) -> np.ndarray:
        shape = (frame_count, pcm_format.channel_count)
        if sample_bytes != 3:
            return np.ndarray(shape, dtype, data)
        # Read overlapping 32-bit integers, and clear the low byte of each.
        padded = b"\0" + data if dtype.startswith("<") else data + b"\0"
        return np.asarray(np.ndarray(shape, dtype, padded, strides=(frame_bytes, sample_bytes)) & np.int32(-256))

    for block in blocks:
        data += block
        if frame_count := len(data) // (frame_bytes * frame_multiple) * frame_multiple:
            yield convert_frames(frame_count)
            data = data[frame_count * frame_bytes :]
    if len(data) >= frame_bytes:
        yield convert_frames(len(data) // frame_bytes)
