"""Every file format and array type becomes the same mono signal, and invalid input gives an error with the cause."""

import subprocess
import sys
import wave

import numpy as np
import pytest
import soundfile

from audiocaption_tf import AudioError, AudioWarning, Captioner, MicrophoneError, UsageError
from audiocaption_tf.runtime.audio import MonoConverter, convert_to_mono, iter_audio_chunks, load_audio
from audiocaption_tf.runtime.directories import find_audio_files
from audiocaption_tf.runtime.downmix import DownmixResampler
from test_support.audio_files import ASSETS, write_audio

pytestmark = pytest.mark.filterwarnings("error::audiocaption_tf.AudioWarning")

RATE = 16000
WAV_CODECS = [
    "pcm_u8",
    "pcm_s16le",
    "pcm_s24le",
    "pcm_s32le",
    "pcm_s64le",
    "pcm_f32le",
    "pcm_f64le",
    "pcm_mulaw",
    "pcm_alaw",
    "adpcm_ms",
]
OTHER_FORMATS = [
    ("a.flac", "flac", {}),
    ("a.ogg", "flac", {}),
    ("a.opus", "libopus", {}),
    ("a.mp3", "libmp3lame", {}),
    ("a.m4a", "aac", {"movflags": "faststart"}),
    ("a.webm", "libopus", {}),
    ("a.aiff", "pcm_s16be", {}),
    ("rf64.wav", "pcm_s16le", {"rf64": "always"}),
    ("video.mp4", "aac", {"video": True, "movflags": "faststart"}),
    ("video.mkv", "flac", {"video": True}),
]


def generate_tone(rate=RATE, seconds=2.0):
    """440 Hz from 0.5 s on."""
    time = np.arange(round(rate * seconds)) / rate
    return (0.3 * np.sin(2 * np.pi * 440 * time) * (time >= 0.5)).astype(np.float32)


def convert_array(samples, rate=RATE):
    return np.concatenate(list(iter_audio_chunks(samples, rate, RATE)))


def assert_is_tone(samples, seconds=2):
    assert samples.dtype == np.float32
    assert len(samples) / RATE == pytest.approx(seconds, abs=0.05)
    assert np.argmax(np.abs(samples) > 0.1) / RATE == pytest.approx(0.5, abs=0.03)
    steady_samples = samples[12000:28000]
    assert np.abs(np.fft.rfft(steady_samples)).argmax() == 440
    assert steady_samples.std() == pytest.approx(0.3 / np.sqrt(2), rel=0.1)


@pytest.mark.parametrize(("name", "codec", "options"), [("a.wav", codec, {}) for codec in WAV_CODECS] + OTHER_FORMATS)
def test_load_audio_decodes_every_format_and_warns_on_truncation(tmp_path, name, codec, options):
    samples = np.stack([generate_tone(48000, 4)] * 2, axis=1)
    path = write_audio(tmp_path / name, samples, 48000, codec, **options)
    assert_is_tone(load_audio(path, RATE), 4)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.warns(AudioWarning, match=f"{name}: skipped audio from") as records:
        seconds = len(load_audio(path, RATE)) / RATE
    assert 1.9 < seconds < 3.1
    assert len(records) == 1 and f"from {seconds:.1f} to" in str(records[0].message)


@pytest.mark.parametrize("rate", [8000, 11025, 44100, 192000])
def test_load_audio_resamples_any_rate(tmp_path, rate):
    soundfile.write(tmp_path / "a.ogg", generate_tone(rate), rate)
    assert_is_tone(load_audio(tmp_path / "a.ogg", RATE))


@pytest.mark.parametrize("channels", [2, 3, 6, 8, 32, 70])
def test_downmix_excludes_silent_channels(tmp_path, channels):
    frames = np.zeros((2 * RATE, channels), np.float32)
    frames[:, -1] = generate_tone()
    soundfile.write(tmp_path / "a.wav", frames, RATE)
    assert_is_tone(load_audio(tmp_path / "a.wav", RATE))


def test_downmix_corrects_opposite_phase_when_loudest_channel_changes():
    gain = 1 + 0.1 * np.sin(np.arange(2 * RATE) / 900)
    mixed = convert_array(np.stack([generate_tone() * gain, -generate_tone() * (2 - gain)], axis=1))
    np.testing.assert_allclose(mixed[10000:], generate_tone()[10000:], atol=1e-5)


def test_downmix_averages_uncorrelated_channels():
    left, right = np.random.default_rng(0).normal(0, [[0.1], [0.03]], (2, RATE))
    np.testing.assert_allclose(convert_array(np.stack([left, right], axis=1)), (left + right) / 2, atol=1e-6)


def test_downmix_removes_dc_offset_without_transient():
    assert np.abs(convert_array(np.full(44100, 0.4), 44100)).max() < 1e-5
    np.testing.assert_allclose(convert_array(generate_tone() + 0.4), generate_tone(), atol=0.01)


def test_downmix_preserves_mono_at_target_rate():
    np.testing.assert_array_equal(convert_array(generate_tone()), generate_tone())


def test_array_input_accepts_any_dtype_and_axis_order():
    stereo = np.stack([generate_tone(), generate_tone()])
    integers = [
        (generate_tone() * 2**15).astype("i2"),
        (generate_tone() * 2**31).astype(">i4"),
        (generate_tone() * 128 + 128.5).astype("u1"),
    ]
    for samples in [*integers, generate_tone().astype("f8"), generate_tone().tolist(), stereo, stereo.T, stereo[:1]]:
        np.testing.assert_allclose(convert_array(samples), generate_tone(), atol=0.005)


@pytest.mark.parametrize(("rate", "channel_count"), [(8000, 1), (16000, 3), (44100, 2), (48000, 3)])
def test_downmix_is_independent_of_chunk_size(rate, channel_count):
    rng = np.random.default_rng(rate)
    frames = (generate_tone(rate)[:, None] * [1, -0.5, 0] + rng.normal(0.05, 0.004, (2 * rate, 3))).astype(np.float32)
    frames[rate:, 1] *= -1
    frames = frames[:, :channel_count]
    for _ in range(5):
        stream = DownmixResampler(rate, RATE, rng.choice([1, 5000, None]))
        split_indices = np.sort(rng.integers(0, len(frames), rng.integers(1, 300)))
        streamed = np.concatenate([*map(stream.feed, np.split(frames, split_indices)), stream.close()])
        np.testing.assert_array_equal(streamed, convert_array(frames, rate))


@pytest.mark.parametrize("rates", [(8000, 48000), (16000, 44100), (48000, 16000), (22050, 15999)], ids=str)
def test_block_buffering_saves_calls_and_delays_no_block(rates):
    rng, block_samples = np.random.default_rng(0), 8192
    chunks = [
        (np.zeros((frame_count, 1), np.float32), rate)
        for rate in rates
        for frame_count in rng.integers(1, rate // 10, 150)
    ]
    converters = MonoConverter(RATE, 1), MonoConverter(RATE, block_samples)
    unbuffered, buffered = (np.array([len(converter.feed(*chunk)) for chunk in chunks]) for converter in converters)
    np.testing.assert_array_equal(buffered.cumsum() // block_samples, unbuffered.cumsum() // block_samples)
    assert np.count_nonzero(buffered) < np.count_nonzero(unbuffered) / 3


def test_convert_to_mono_yields_buffered_samples_before_error():
    def iter_chunks():
        yield generate_tone()[:, None], RATE
        raise MicrophoneError("unplugged")

    outputs = []
    with pytest.raises(MicrophoneError):
        outputs.extend(convert_to_mono(iter_chunks(), RATE, None))
    np.testing.assert_array_equal(np.concatenate(outputs), generate_tone())


def test_stream_rejects_short_out_of_range_chunk_without_buffering_it():
    captioner = Captioner()
    stream = captioner.stream(RATE)
    with pytest.raises(AudioError, match=r"\[-1, 1\]"):
        stream.feed(np.full(100, 30000.0))
    assert stream.feed(generate_tone()) + stream.close() == captioner.timeline(generate_tone(), RATE)


def test_pcm_wav_does_not_import_ffmpeg():
    code = "import sys, audiocaption_tf as a; a.Captioner().caption(sys.argv[1]); print('av' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, ASSETS / "dog.wav"], text=True) == "False\n"


def test_wav_with_placeholder_size_is_not_reported_as_truncated(tmp_path):
    data = bytearray(write_audio(tmp_path / "a.wav", generate_tone(), RATE).read_bytes())
    for size in (4, data.index(b"data") + 4):
        data[size : size + 4] = b"\xff" * 4
    (tmp_path / "a.wav").write_bytes(data)
    assert_is_tone(load_audio(tmp_path / "a.wav", RATE))


def test_concatenated_mp3_with_different_rates_decodes_completely(tmp_path):
    parts = [
        write_audio(tmp_path / "a.mp3", generate_tone(rate), rate, "libmp3lame").read_bytes() for rate in (44100, 32000)
    ]
    (tmp_path / "a.mp3").write_bytes(b"".join(parts))
    samples = load_audio(tmp_path / "a.mp3", RATE)
    assert len(samples) / RATE == pytest.approx(4, abs=0.15)
    assert np.abs(np.fft.rfft(samples[-18000:-2000])).argmax() == 440


@pytest.mark.parametrize("name", [" a, b.wav", "-a.WAV", "concat:a.wav", "犬 100%d.wav", "really-wav.mp3"])
def test_load_audio_accepts_special_characters_in_path(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes((ASSETS / "dog.wav").read_bytes())
    np.testing.assert_array_equal(load_audio(name, RATE), load_audio(ASSETS / "dog.wav", RATE))


def test_invalid_file_error_names_path_and_cause(tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.mp3").write_text("not sound\n")
    with wave.open(str(tmp_path / "header.wav"), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
    soundfile.write(tmp_path / "nan.wav", np.full(RATE, np.nan), RATE, "FLOAT")
    causes = {"empty.wav": "empty", "text.mp3": "not audio", "header.wav": "no samples", "nan.wav": "NaN"}
    for name, cause in (causes | {"absent.wav": "no such file"}).items():
        with pytest.raises(AudioError, match=f"{name}: .*{cause}"):
            load_audio(tmp_path / name, RATE)


@pytest.mark.parametrize(
    ("samples", "rate", "cause"),
    [
        ([], RATE, "no samples"),
        (np.full(5000, np.inf), RATE, "infinite"),
        (generate_tone() * 32768, RATE, r"\[-1, 1\]"),
        ([1, 2, 3], RATE, "int64"),
        (np.zeros((2, 2, 2)), RATE, "dimensions"),
        (np.zeros(9, complex), RATE, "complex"),
        ([[0.1], [0.1, 0.2]], RATE, "not an array"),
        (generate_tone(), 44.1, "sample rate"),
        (generate_tone(), "fast", "sample rate"),
    ],
)
def test_invalid_array_error_names_cause(samples, rate, cause):
    with pytest.raises(AudioError, match=cause):
        convert_array(samples, rate)


def test_source_rate_is_required_for_array_and_rejected_for_file():
    for source, rate in ((generate_tone(), None), (ASSETS / "dog.wav", 50)):
        with pytest.raises(UsageError, match="sample rate"):
            convert_array(source, rate)


def test_find_audio_files_sorts_paths_and_skips_hidden_ones(tmp_path):
    for name in ("b.WAV", "a/z.mp3", "a/notes.txt", "._b.wav", ".trash/c.wav", "a.flac"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_audio_files(tmp_path) == [tmp_path / name for name in ("a/z.mp3", "a.flac", "b.WAV")]


def test_load_audio_accepts_non_utf8_tags(tmp_path):
    path = tmp_path / "tagged.wav"
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        file.title = "cafe"
        file.write(generate_tone())
    path.write_bytes(path.read_bytes().replace(b"cafe", b"caf\xe9"))
    assert len(load_audio(path, RATE)) == len(generate_tone())


def test_find_audio_files_matches_broadcast_formats_and_counts_unknown_suffixes(tmp_path):
    expected = [tmp_path / f"a.{suffix}" for suffix in ("3g2", "flv", "m2ts", "mxf", "spx", "ts", "vob")]
    for path in [*expected, *(tmp_path / name for name in ("a.rec0", "b.rec0", "recording", "notes.txt", "cover.jpg"))]:
        path.touch()
    with pytest.warns(AudioWarning, match=r"skipped 3 file\(s\) of unknown type \(.rec0, no suffix\)"):
        assert find_audio_files(tmp_path) == expected
