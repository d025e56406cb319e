"""Build media files with several tracks, a video track or gaps in their timestamps."""

import av
import numpy as np

RATE = 16000
FRAME_SAMPLES = 1024


def write_media(path, tracks, codec="aac", rate=RATE, video_seconds=0, map_time=lambda seconds: seconds):
    """Write mono `tracks`. Each audio packet moves to `map_time(seconds)`, or is dropped if that returns None."""
    with av.open(f"file:{path}", "w") as container:
        streams = [container.add_stream(codec, rate=rate, layout="mono") for _ in tracks]
        packets = []
        if video_seconds:
            video_codec = {".flv": "flv", ".ts": "mpeg2video"}.get(path.suffix, "mpeg4")
            video = container.add_stream(video_codec, rate=5, width=32, height=32)
            for _ in range(5 * video_seconds):
                packets += video.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8)))
            packets += video.encode(None)
        for stream, samples in zip(streams, tracks, strict=True):
            frames = []
            for start in range(0, len(samples), FRAME_SAMPLES):
                frame = av.AudioFrame.from_ndarray(
                    samples[None, start : start + FRAME_SAMPLES].astype("f4"), "flt", "mono"
                )
                frame.sample_rate, frame.pts = rate, start
                frames.append(frame)
            for packet in [packet for frame in [*frames, None] for packet in stream.encode(frame)]:
                if packet.pts is not None and (seconds := map_time(float(packet.pts * packet.time_base))) is not None:
                    packet.pts = packet.dts = round(seconds / float(packet.time_base))
                    packets.append(packet)
        container.mux(sorted(packets, key=lambda packet: float(packet.dts * packet.time_base)))
    return path
