"""Everything that decodes is read at its playback time, and whatever is skipped gives one warning."""

import io
import re
import struct
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import av
import numpy as np
import pytest
import soundfile

from audiocaption_tf import AudioError, AudioWarning, Captioner, UsageError
from audiocaption_tf.runtime.audio import iter_audio_chunks
from audiocaption_tf.runtime.decoding import decode_audio
from audiocaption_tf.runtime.media_input import ByteStream, NetworkStream, PcmFormat
from audiocaption_tf.runtime.pcm import SAMPLE_TYPES, iter_pcm_frames
from test_support.audio_files import write_audio
from tests.media import RATE, write_media
from tests.mock_camera import run_server


def generate_beeps(seconds, onsets, rate=RATE):
    """Faint noise, which keeps bit rates even, with a beep of 0.3 s at each onset."""
    time = np.arange(round(seconds * rate)) / rate
    is_on = sum((onset <= time) & (time < onset + 0.3) for onset in onsets)
    noise = np.random.default_rng(0).normal(0, 0.01, len(time))
    return (0.5 * np.sin(2 * np.pi * 440 * time) * is_on + noise).astype(np.float32)


def decode_input(media_input, track=None):
    """Return the mono samples and the warnings' messages."""
    warnings = []
    samples = np.concatenate(list(iter_audio_chunks(media_input, None, RATE, track, warnings.append)))
    return samples, list(map(str, warnings))


def assert_onsets(samples, expected, tolerance=0.1):
    loud_times = np.flatnonzero(np.abs(samples) > 0.25) / RATE
    assert loud_times[np.diff(loud_times, prepend=-1) > 0.2].tolist() == pytest.approx(expected, abs=tolerance)


def parse_interval(warnings):
    [warning] = warnings
    [interval] = re.findall(r"from ([\d.]+) to ([\d.]+) s", warning)
    return tuple(map(float, interval))


class FakePipe(io.BufferedIOBase):
    """Not seekable, and returns at most `read_size` bytes from each read."""

    def __init__(self, data, read_size=4096):
        self.content, self._read_size = io.BytesIO(data), read_size

    def read1(self, size):
        return self.content.read(min(size, self._read_size))


def open_pipe(data, read_size=4096, pcm_format=None):
    return ByteStream(FakePipe(data, read_size), "pipe", pcm_format)


def encode_with_soundfile(samples, format="WAV", subtype=None, rate=RATE, endian=None):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, endian, format)
    return file.getvalue()


@pytest.fixture
def write_file(tmp_path):
    def write_file(data, name="a.wav"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write_file


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "flv"])
def test_timestamp_gap_is_filled_with_silence(tmp_path, suffix):
    path = write_media(
        tmp_path / f"a.{suffix}", [generate_beeps(4, [1, 3])], video_seconds=24, map_time=lambda t: t + 20 * (t > 2)
    )
    samples, warnings = decode_input(path)
    assert_onsets(samples, [1, 23])
    assert warnings[0].startswith(f"{path}: ")
    assert parse_interval(warnings) == pytest.approx((2, 22), abs=0.21)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "flv"])
def test_audio_shorter_than_video_is_timed_from_video_start(tmp_path, suffix):
    path = write_media(tmp_path / f"a.{suffix}", [generate_beeps(2, [1])], video_seconds=20, map_time=lambda t: t + 12)
    samples, warnings = decode_input(path)
    assert_onsets(samples, [13])
    assert warnings == []


def test_gap_after_first_packet_gives_no_warning(tmp_path):
    path = write_media(tmp_path / "a.mka", [generate_beeps(2, [1])], "pcm_s16le", map_time=lambda t: t + 0.2 * (t > 0))
    samples, warnings = decode_input(path)
    assert_onsets(samples, [1.2], 0.005)
    assert warnings == []


def test_dropped_packets_preserve_timing_and_give_one_warning(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(4):
        onsets = np.arange(1, 16, 2)
        starts, lengths = onsets[:-1] + rng.uniform(0.6, 0.7, 7), rng.uniform(0.1, 0.25, 7)

        def drop_packets(seconds, starts=starts, lengths=lengths):
            return None if ((starts < seconds) & (seconds < starts + lengths)).any() else seconds

        path = write_media(tmp_path / "a.mkv", [generate_beeps(16, onsets)], "pcm_s16le", map_time=drop_packets)
        samples, [warning] = decode_input(path)
        assert_onsets(samples, onsets, 0.005)
        assert "2 more intervals" in warning


def test_timestamp_jitter_inserts_no_silence(tmp_path):
    rng, expected = np.random.default_rng(0), generate_beeps(4, [1, 3])
    path = write_media(
        tmp_path / "a.mkv", [expected], "pcm_s16le", map_time=lambda t: t + 0.05 * (0 < t < 3.5) * rng.integers(2)
    )
    samples, warnings = decode_input(path)
    np.testing.assert_allclose(samples, expected, atol=1e-4)
    assert warnings == []


@pytest.mark.parametrize("speed", [0.99, 1.01])
def test_clock_drift_is_corrected_to_video_timestamps(tmp_path, speed):
    tracks = [generate_beeps(21, [1, 20])]
    path = write_media(tmp_path / "a.mkv", tracks, "pcm_s16le", video_seconds=21, map_time=lambda t: t * speed)
    samples, warnings = decode_input(path)
    assert_onsets(samples, [speed, 20 * speed], 0.05)
    assert warnings == []


def test_clock_reset_adds_no_gap(tmp_path, write_file):
    data = write_media(tmp_path / "a.ts", [generate_beeps(2, [1])]).read_bytes()
    assert_onsets(decode_input(write_file(data * 2, "b.ts"))[0], [1.06, 3.17])


def test_lost_transport_packet_preserves_later_timing(tmp_path, write_file):
    data = write_media(tmp_path / "a.ts", [generate_beeps(6, [5])]).read_bytes()
    warning_counts = []
    for offset in 188 * np.random.default_rng(0).integers(30, len(data) // 188 // 2, 16):
        samples, warnings = decode_input(write_file(data[:offset] + data[offset + 188 :], "b.ts"))
        assert_onsets(samples[4 * RATE :], [1.06])
        warning_counts.append(len(warnings))
    assert max(warning_counts) == 1 and sum(warning_counts) > 8  # the others hit a table, not audio


@pytest.mark.parametrize(("suffix", "codec"), [("flac", "flac"), ("ogg", "libopus"), ("mka", "flac"), ("m4a", "aac")])
def test_corrupt_interval_is_reported_with_its_times(tmp_path, suffix, codec):
    path = write_audio(tmp_path / f"a.{suffix}", generate_beeps(12, [1, 11.5]), RATE, codec)
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 6000] = bytes(6000)
    path.write_bytes(data)
    samples, warnings = decode_input(path)
    start, end = parse_interval(warnings)
    assert 4.5 < start < 6.5 and start < end < 11
    assert_onsets(np.concatenate([samples[: 4 * RATE], samples[11 * RATE :]]), [1, 4.5])


def test_mp3_with_trailing_cover_art_gives_no_warning(tmp_path, write_file):
    data = write_audio(tmp_path / "a.mp3", generate_beeps(2, [1]), RATE, "libmp3lame").read_bytes()
    item = struct.pack("<II", 200_000, 2) + b"Cover Art (Front)\0" + np.random.default_rng(0).bytes(200_000)
    header, footer = (
        b"APETAGEX" + struct.pack("<4I8x", 2000, len(item) + 32, 1, flags) for flags in (0xA0000000, 0x80000000)
    )
    samples, warnings = decode_input(write_file(data + header + item + footer, "b.mp3"))
    assert_onsets(samples, [1])
    assert warnings == []


@pytest.mark.parametrize(
    ("riff_size", "data_size", "suffix"),
    [
        (96036 + 148, 96000, b""),
        (32036, 32000, b""),
        (32037, 32001, b""),
        (36, 0, b""),
        (0x7FFFF024, 0x7FFFF000, b""),
        (96036, 96000, b"LIST\x04\0\0\0INFO"),
        (96036, 96000, b"TAG" + b"\x7f" * 125),
    ],
)
def test_wav_with_incorrect_sizes_decodes_completely(write_file, riff_size, data_size, suffix):
    original = encode_with_soundfile(generate_beeps(3, [2]))
    expected, _ = decode_input(write_file(original))
    data = b"RIFF" + struct.pack("<I", riff_size) + original[8:40] + struct.pack("<I", data_size) + original[44:]
    for media_input in (write_file(data + suffix), open_pipe(data + suffix)):
        samples, warnings = decode_input(media_input)
        np.testing.assert_array_equal(samples, expected)
        assert warnings == []


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW"])
def test_big_endian_wav_equals_little_endian_wav(write_file, subtype):
    stereo = generate_beeps(1, [0.5])[:, None] * [1, 0.5]
    expected, actual = (
        decode_input(write_file(encode_with_soundfile(stereo, "WAV", subtype, endian=endian)))
        for endian in ("LITTLE", "BIG")
    )
    assert_onsets(actual[0], [0.5])
    np.testing.assert_array_equal(actual[0], expected[0])


@pytest.mark.parametrize("encoding", SAMPLE_TYPES)
@pytest.mark.parametrize("frame_multiple", [1, 7])
def test_pcm_conversion_equals_ffmpeg_at_any_block_size(encoding, frame_multiple):
    rng = np.random.default_rng(0)
    data = rng.bytes(3 * 24 * 50)
    with av.open(io.BytesIO(data), format=encoding, container_options={"ch_layout": "3C"}) as container:
        expected = np.concatenate([frame.to_ndarray().reshape(-1, 3) for frame in container.decode(audio=0)])
    blocks = map(bytes, np.split(np.frombuffer(data + b"\1", np.uint8), np.sort(rng.integers(len(data), size=200))))
    actual = np.concatenate([*iter_pcm_frames(blocks, PcmFormat(RATE, 3, encoding), frame_multiple)])
    np.testing.assert_array_equal(actual, expected)


def test_spdif_bitstream_stored_as_pcm_wav_is_decoded(tmp_path, write_file):
    bitstream = write_audio(tmp_path / "a.spdif", generate_beeps(2, [1], 48000), 48000, "ac3").read_bytes()
    words = np.frombuffer(bitstream, "<i2").reshape(-1, 2)
    assert_onsets(decode_input(write_file(encode_with_soundfile(words, rate=48000)))[0], [1])


def test_wav_with_random_header_damage_decodes_or_raises_audio_error(write_file):
    rng, original = np.random.default_rng(0), encode_with_soundfile(generate_beeps(0.1, [0]))
    outcomes = set()
    for _ in range(200):
        data = bytearray(original)
        data[rng.integers(16, 44)] = rng.choice([0, 1, 3, 255])
        try:
            outcomes.add(bool(list(decode_audio(write_file(data), on_warning=lambda _: None))))
        except AudioError:
            outcomes.add(AudioError)
    assert outcomes == {True, AudioError}


def test_aiff_with_placeholder_size_is_not_reported_as_truncated(write_file):
    data = bytearray(encode_with_soundfile(generate_beeps(1, [0.5]), "AIFF"))
    struct.pack_into(">I", data, data.index(b"COMM") + 10, 0x7F000000 // 2)
    struct.pack_into(">I", data, data.index(b"SSND") + 4, 0x7F000008)
    samples, warnings = decode_input(write_file(data, "a.aiff"))
    assert (len(samples), warnings) == (RATE, [])


def test_compressed_wav_gives_no_warning(tmp_path):
    samples, warnings = decode_input(write_audio(tmp_path / "a.wav", generate_beeps(2, [1]), RATE, "libmp3lame"))
    assert_onsets(samples, [1])
    assert warnings == []


def test_concatenated_wav_with_odd_size_decodes_completely(write_file):
    first = encode_with_soundfile(generate_beeps(1, [0.5], 11025), subtype="PCM_U8", rate=11025)
    samples, warnings = decode_input(write_file(first + encode_with_soundfile(generate_beeps(1, [0.5]))))
    assert_onsets(samples, [0.5, 1.5], 0.005)
    assert (len(samples), warnings) == (2 * RATE, [])


def test_chained_ogg_with_format_changes_decodes_at_any_read_size(write_file):
    links = [
        encode_with_soundfile(generate_beeps(1, [0.5], 44100), "OGG", "VORBIS", 44100),
        encode_with_soundfile(generate_beeps(1, [0.5])[:, None] * [1, 1], "OGG", "VORBIS"),
        encode_with_soundfile(generate_beeps(1, [0.5]), "OGG", "OPUS"),
    ]
    data = b"".join(links)
    expected, warnings = decode_input(write_file(data, "a.ogg"))
    assert_onsets(expected, [0.5, 1.5, 2.5], 0.03)
    assert warnings == []
    for read_size in (1, 7, len(links[0]) + 5):
        np.testing.assert_array_equal(decode_input(open_pipe(data, read_size))[0], expected)
    samples, [warning] = decode_input(write_file(links[0] + links[1][:100] + links[2], "a.ogg"))
    assert_onsets(samples, [0.5, 1.5], 0.03)
    assert "at 1.0 s" in warning


def test_invalid_float_samples_become_silence(write_file):
    samples = generate_beeps(4, [1, 3])
    samples[2 * RATE : 2 * RATE + 3] = np.nan, np.inf, 1e20
    actual, [warning] = decode_input(write_file(encode_with_soundfile(samples, subtype="FLOAT")))
    assert_onsets(actual, [1, 3])
    assert "at 2.0 s (samples are NaN" in warning
    with pytest.raises(AudioError, match=r"outside \[-1, 1\]"):
        decode_input(write_file(encode_with_soundfile(generate_beeps(1, [0]) * 32768, subtype="FLOAT")))


def test_other_tracks_are_reported_and_can_be_selected(tmp_path):
    path = write_media(tmp_path / "a.mkv", [generate_beeps(2, [0.5]), generate_beeps(2, [1.5])], "flac")
    samples, [warning] = decode_input(path)
    assert_onsets(samples, [0.5])
    assert "track 1 and not 2" in warning
    samples, warnings = decode_input(path, 2)
    assert_onsets(samples, [1.5])
    assert warnings == []
    with pytest.raises(AudioError, match="no audio track 3; the last one is 2"):
        decode_input(path, 3)
    for arguments, track in [((path,), 0), ((path,), "2"), ((samples, RATE), 1)]:
        with pytest.raises(UsageError, match="track"):
            Captioner().timeline(*arguments, track=track)


def test_track_without_decoder_is_skipped(tmp_path):
    path = write_media(tmp_path / "a.mka", [generate_beeps(2, [0.5]), generate_beeps(2, [1.5])], "flac")
    path.write_bytes(path.read_bytes().replace(b"A_FLAC", b"A_NONE", 1))
    samples, [warning] = decode_input(path)
    assert_onsets(samples, [1.5])
    assert "track 2 and not 1 (no decoder)" in warning
    with pytest.raises(AudioError, match="codec is not supported"):
        decode_input(path, 1)


def test_captioner_emits_audio_warning_for_truncated_file(write_file):
    path = write_file(encode_with_soundfile(generate_beeps(3, [1]))[:-32000])
    with pytest.warns(AudioWarning, match=r"a\.wav: skipped audio from 2\.0 to 3\.0 s"):
        assert Captioner().hear(path).duration == 2


@pytest.mark.parametrize(
    ("suffix", "codec", "start"),
    [("flac", "flac", 0), ("ts", "aac", 0), ("mp3", "libmp3lame", 1001), ("aac", "aac", 1001), ("mka", "flac", 0)],
)
def test_encoded_pipe_is_not_detected_as_raw_pcm(tmp_path, suffix, codec, start):
    data = write_audio(tmp_path / f"a.{suffix}", generate_beeps(4, [3]), RATE, codec).read_bytes()
    assert_onsets(decode_input(open_pipe(data[start:], pcm_format=PcmFormat(8000)))[0], [3], 0.25)


def test_raw_pcm_is_not_detected_as_encoded_format():
    rng = np.random.default_rng(0)
    for index in range(40):
        tone = np.sin(2 * np.pi * np.arange(9000) / rng.integers(4, 110))
        signal = tone if index % 2 else rng.normal(0, 0.2, 9000)
        pcm = np.round(signal * 10 ** rng.uniform(0.5, 4.4)).astype("<i2")
        samples, warnings = decode_input(open_pipe(pcm.tobytes(), pcm_format=PcmFormat(RATE)))
        np.testing.assert_array_equal(samples, np.concatenate(list(iter_audio_chunks(pcm, RATE, RATE))))
        assert warnings == []


def test_live_input_warns_before_end_of_stream(tmp_path):
    path = write_media(tmp_path / "a.mka", [generate_beeps(20, [1])], "pcm_s16le", map_time=lambda t: t + (t > 2))
    media_input, offsets = open_pipe(path.read_bytes()), []
    chunks = iter_audio_chunks(
        media_input, None, RATE, on_warning=lambda _: offsets.append(media_input.file.content.tell())
    )
    assert sum(map(len, chunks)) == pytest.approx(21 * RATE, abs=100)
    assert len(offsets) == 1 and offsets[0] < path.stat().st_size / 2


def test_url_is_opened_only_as_network_stream(tmp_path):
    write_audio(tmp_path / "a.flac", generate_beeps(2, [1]), RATE, "flac")
    with run_server(HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))) as port:
        url = f"http://127.0.0.1:{port}"
        assert_onsets(decode_input(NetworkStream(f"{url}/a.flac"))[0], [1])
        with pytest.raises(AudioError, match=f"^{url}/b.flac: .*404"):
            decode_input(NetworkStream(f"{url}/b.flac?token=secret".replace("//", "//user:secret@")))
        with pytest.raises(AudioError, match="no such file|invalid argument"):
            decode_input(f"{url}/a.flac")
