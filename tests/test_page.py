"""The page in headless Chromium and Firefox, on a local LiteRT.js.

Loading the page costs more than most tests, so they share one. Each starts by opening its own recording.
"""

import base64
import io
import json
import os
import random
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, redirect_stdout
from functools import cache
from pathlib import Path

import av
import numpy as np
import pytest

from audiocaption_tf import Captioner
from audiocaption_tf.cli import main
from audiocaption_tf.cli.formats import CaptionWriter
from audiocaption_tf.runtime.caption import Caption
from audiocaption_tf.runtime.downmix import DownmixResampler
from audiocaption_tf.search.keywords import STOP_WORDS, build_document, list_query_phrases
from test_support.audio_files import ASSETS
from test_support.browser import TIMEOUT_MS, choose_directory, download_file, open_page
from test_support.clients import REPOSITORY_ROOT, WEB_RUNTIME, concatenate_assets, load_pcm, run_server, write_wav
from tests.browser_fixtures import browser_fixture  # noqa: F401
from tests.event_scenes import RATE, detect_events, mix_clips
from tests.page_layout import PHONE_VIEWPORT
from tests.vectors import RECORDINGS, REPEATS, assert_covers_sounds, render_recording

pytestmark = pytest.mark.skipif(not WEB_RUNTIME.exists(), reason="needs LiteRT.js: run .ci/system")
expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=TIMEOUT_MS)

SCENE_ASSETS = ("dog.wav", "cough.wav", "rooster.wav")
JAPANESE = re.compile("[ぁ-龥]")
DROP_FILES = """(names) => {
  const dataTransfer = new DataTransfer();
  for (const name of names) dataTransfer.items.add(new File(["not audio"], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


def evaluate_with_module(page, module, function, argument=None):
    """Return `function(exports, argument)` for one of the page's modules."""
    return page.evaluate(f"async (x) => ({function})(await import(new URL('{module}', location)), x)", argument)


def get_segments(page):
    """Return the `[start, end, text]` of each timed caption, at more precision than the list shows."""
    function = "({ store }) => store.getTimedSegments().map((s) => [s.start, s.end, s.caption.text])"
    return evaluate_with_module(page, "store.js", function)


def get_list_texts(page):
    return page.locator("#captions span[lang]").all_text_contents()


def open_file(page, path):
    page.evaluate("document.getElementById('status').textContent = ''")
    page.set_input_files("#file", path)
    expect(page.locator("#status")).to_contain_text(f"{path.name}:")


def assert_timeline_equals(page, expected):
    actual = get_segments(page)
    assert len(expected) >= len(SCENE_ASSETS)
    np.testing.assert_allclose([row[:2] for row in actual], [(c.start, c.end) for c in expected], atol=0.002)
    # WebAssembly's kernels round differently, which can change a near tie between two words.
    assert sum(row[2] != caption.text for row, caption in zip(actual, expected, strict=True)) <= 1


@pytest.fixture(scope="module")
def scene_path(tmp_path_factory):
    samples = concatenate_assets(*SCENE_ASSETS)
    return write_wav(tmp_path_factory.mktemp("audio") / "scene.wav", samples)


@pytest.fixture(scope="module")
def get_vector_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("vectors")
    return cache(lambda name: write_wav(directory / f"{name}.wav", render_recording(name)))


@pytest.fixture(scope="module")
def url():
    with run_server("--runtime", WEB_RUNTIME) as url:
        yield url


@pytest.fixture(scope="module")
def shared_page(browser, url):
    """The page at the size of a small phone. It may request only its own files."""
    requests = []
    with open_page(browser, viewport=PHONE_VIEWPORT) as page:
        page.on("request", lambda request: requests.append((request.method, request.url.removeprefix("blob:"))))
        page.goto(url)
        expect(page.locator("#status")).to_have_text("Ready.")
        yield page
    assert requests
    assert all(method == "GET" and target.startswith((url, "data:")) for method, target in requests)


@pytest.fixture
def page(shared_page):
    yield shared_page
    shared_page.evaluate("auto.checked = true; player.pause()")


@pytest.mark.parametrize("name", RECORDINGS)
def test_timeline_covers_sounds_of_vectors(page, get_vector_file, name):
    open_file(page, get_vector_file(name))
    assert_covers_sounds(name, [(start, end) for start, end, _ in get_segments(page)])


def test_timeline_merges_repeats_of_vectors(page):
    run_vectors = """({ Timeline }, vectors) => Array.fromAsync(vectors, async ({ blocks, specificity }) => {
      const captioner = {
        metadata: { sample_rate: 1, block_size: 1, levels: { brief: 20 } },
        listen: ([[event, state]]) => ({ state, event: [event], span: [1, 0] }),
        describe: (state, nats) => ({ text: nats === 20 ? `brief ${state}` : state }),
      };
      const [timeline, segments] = [new Timeline(captioner, () => specificity), []];
      for (const block of blocks) segments.push(...(await timeline.feed([block])));
      return [...segments, ...(await timeline.close())].map((s) => [s.caption.text, s.start, s.end]);
    })"""
    assert evaluate_with_module(page, "timeline.js", run_vectors, REPEATS) == [vector["captions"] for vector in REPEATS]


def test_documented_examples_run(page):
    examples = "".join(
        re.findall(r"```js\n(.*?)```", (REPOSITORY_ROOT / "docs/browser.md").read_text("utf-8"), re.DOTALL)
    )
    script = re.sub(r'import (.+) from (".+");', r"const \1 = await import(new URL(\2, location));", examples)
    text, spans = page.evaluate(f"""async () => {{
      const samples = Float32Array.from({{ length: 48000 }}, (_, i) => (i >= 16000 && i < 32000) * 0.1 * Math.sin(i));
      {script}
      return [text, segments.map(({{ start, end }}) => [start, end])];
    }}""")
    assert text
    np.testing.assert_allclose(spans, [[1, 2]], atol=0.05)


def test_opposite_phase_stereo_timeline_equals_python(page, tmp_path):
    samples = concatenate_assets(*SCENE_ASSETS) // 2
    path = write_wav(tmp_path / "stereo.wav", np.stack([samples, -samples], axis=1))
    open_file(page, path)
    assert_timeline_equals(page, Captioner().timeline(path))


@pytest.mark.parametrize("channel_count", [1, 2, 6])
def test_downmix_equals_python(page, channel_count):
    rng, rate = np.random.default_rng(channel_count), 1000
    gains = rng.choice([1, -0.7, 0.3, 0.001, 0], (6, channel_count)).repeat(100, axis=0)
    frames = gains * (rng.normal(size=(600, 1)) + 0.5 * rng.normal(size=(600, channel_count)))
    frames = (0.1 * frames + 0.1 * (np.arange(600) > 300)[:, None] * (gains != 0)).astype(np.float32)
    downmixer = DownmixResampler(rate, rate)
    expected = np.concatenate([downmixer.feed(frames), downmixer.close()])
    mix = "({ Downmixer }, [rate, x]) => [...new Downmixer(rate).mixChannels(x.map((c) => Float32Array.from(c)))]"
    np.testing.assert_allclose(
        evaluate_with_module(page, "downmix.js", mix, [rate, frames.T.tolist()]), expected, atol=1e-5
    )


def test_power_spectrum_equals_numpy(page):
    frame = np.random.default_rng(0).normal(size=512)
    expected = np.abs(np.fft.rfft(frame * np.hanning(513)[:-1])) ** 2
    compute = "(fft, frame) => { const powers = []; fft.computePowerSpectrum(frame, powers); return powers }"
    np.testing.assert_allclose(evaluate_with_module(page, "fft.js", compute, frame.tolist()), expected, atol=1e-9)


def test_spectrogram_shows_tone_at_its_time_and_frequency(page, tmp_path):
    samples = np.zeros((2 * 44100, 2), "<i2")
    samples[44100:, 1] = 8000 * np.sin(2 * np.pi * 2000 * np.arange(44100) / 44100)
    open_file(page, write_wav(tmp_path / "tone.wav", samples, 44100))
    get_green = "x => [...spectrogram.getContext('2d').getImageData(x, 0, 1, 160).data].filter((_, i) => i % 4 === 1)"
    silence, tone = (page.evaluate(get_green, column) for column in (200, 700))
    assert len(set(silence)) == 1
    assert 8000 * (1 - np.argmax(tone) / 160) ** 1.8 == pytest.approx(2000, abs=60)


def test_single_sound_clip_has_one_row(page, tmp_path):
    open_file(page, write_wav(tmp_path / "dog.wav", load_pcm(ASSETS / "dog.wav")))
    assert get_list_texts(page) == [page.text_content("#captionText")]


def test_caption_card_shows_confidence_or_no_source(page, scene_path):
    open_file(page, scene_path)
    set_confidence = (
        "({ store }, x) => { store.selectedSegment.caption.confidence = x; store.selectSegment(store.selectedSegment) }"
    )
    for confidence, text in [(0.874, "confidence 87%"), (0, "no source identified")]:
        evaluate_with_module(page, "store.js", set_confidence, confidence)
        assert page.text_content("#details").endswith(f" · {text}")


def test_keyboard_opens_file_chooser_and_sets_specificity(page, scene_path):
    open_file(page, scene_path)
    with page.expect_file_chooser():
        page.press("#choose", "Enter")
    page.press("#auto", "Tab")
    page.keyboard.press("Home")
    expect(page.locator("#auto")).not_to_be_checked()
    brief_text = page.text_content("#captionText")
    page.keyboard.press("End")
    expect(page.locator("#captionText")).not_to_have_text(brief_text)
    assert len(page.text_content("#captionText")) > len(brief_text)
    page_text = page.inner_text("main")
    assert re.findall(r"(\d+) nats", page_text) == [page.input_value("#specificity")]
    assert "A nat is a unit of information" in page_text


def test_caption_row_plays_segment_and_selection_tracks_playback(page, get_vector_file):
    open_file(page, get_vector_file("short sounds"))
    _, (start, end, _), (last_start, _, _) = get_segments(page)
    *_, first_row, row, last_row = page.locator("#captions button").all()
    row.click()
    page.wait_for_function(f"() => player.paused && player.currentTime >= {end}")
    assert page.evaluate("player.played.start(0)") == pytest.approx(start, abs=0.05)
    assert page.evaluate("player.ended") is False
    expect(row).to_have_attribute("aria-current", "true")
    expect(page.locator("#highlight")).to_be_visible()

    page.evaluate(f"player.currentTime = {last_start - 0.001}")
    expect(last_row).to_have_attribute("aria-current", "true")
    page.evaluate(f"player.currentTime = {start - 0.3}")
    expect(first_row).to_have_attribute("aria-current", "true")
    page.evaluate("player.play()")
    expect(first_row).not_to_have_attribute("aria-current", "true")


def test_selected_row_scrolls_into_view(page, tmp_path):
    open_file(page, write_wav(tmp_path / "many.wav", np.tile(concatenate_assets("dog.wav"), 15)))
    page.evaluate("player.currentTime = player.duration")
    expect(page.locator("#captions button").last).to_have_attribute("aria-current", "true")
    assert page.evaluate(
        "captions.scrollTop > 0 && captions.scrollHeight - captions.scrollTop - captions.clientHeight < 9"
    )


def test_microphone_list_persists_across_errors_and_restarts(page, scene_path):
    def record_until_caption():
        page.click("text=Use the microphone")
        expect(page.locator("#status")).to_have_text("Listening…")
        expect(page.locator("#captionText")).not_to_be_empty()

    def stop_recording():
        page.click("text=Stop listening")
        expect(page.locator("#status")).to_contain_text("Microphone off")
        return get_segments(page)

    open_file(page, scene_path)
    file_texts = get_list_texts(page)
    page.evaluate("() => { navigator.mediaDevices.getUserMedia = async () => { throw { name: 'NotAllowedError' } } }")
    page.click("#microphone")
    expect(page.locator("#error")).to_contain_text("denied")
    assert get_list_texts(page) == file_texts
    page.evaluate("delete navigator.mediaDevices.getUserMedia")

    record_until_caption()
    page.evaluate(DROP_FILES, ["notes.txt"])
    expect(page.locator("#error")).to_contain_text("notes.txt has no audio")
    assert page.text_content("#status") == "Listening…"
    page.click("#dismiss")
    first_segments = stop_recording()
    record_until_caption()
    segments = stop_recording()
    assert 0 < len(first_segments) < len(segments) == len(get_list_texts(page))
    assert segments[: len(first_segments)] == first_segments
    assert segments[len(first_segments)][0] >= first_segments[-1][1]


def test_microphone_survives_language_change_and_reports_disconnection(page):
    page.evaluate("""() => {
      const { createMediaStreamSource } = AudioContext.prototype;
      AudioContext.prototype.createMediaStreamSource = function (media) {
        [window.lastTrack] = media.getTracks();
        return createMediaStreamSource.call(this, media);
      };
    }""")
    page.click("#microphone")
    expect(page.locator("#status")).to_have_text("Listening…")
    page.select_option("#language", "ja")
    expect(page.locator("#captionText[lang=ja]")).to_have_text(JAPANESE)
    page.evaluate("lastTrack.stop(); lastTrack.dispatchEvent(new Event('ended'))")
    expect(page.locator("#error")).to_have_text("マイクが切断されました。")
    page.select_option("#language", "en")
    expect(page.locator("#microphone")).to_have_text("Use the microphone")


def test_invalid_file_does_not_abort_captioning(page, get_vector_file):
    # `listen` blocks until the error is shown, so the drop is certain to arrive during the job.
    block_model = """({ Captioner: { prototype } }) => {
      const { listen } = prototype;
      prototype.listen = async function (...args) {
        prototype.listen = listen;
        await new Promise((resolve) => (window.resumeModel = resolve));
        return this.listen(...args);
      };
    }"""
    expect(page.locator("#eventStatus")).not_to_have_text("Detecting…")
    evaluate_with_module(page, "captioner.js", block_model)
    page.set_input_files("#file", get_vector_file("quiet water"))
    expect(page.locator("#status")).to_contain_text("Captioning quiet water.wav")
    expect(page.locator("#downloads button").first).to_be_disabled()
    page.evaluate(DROP_FILES, ["<b>notes<b>.wav"])
    expect(page.locator("#error")).to_contain_text("<b>notes<b>.wav has no audio")
    page.evaluate("resumeModel()")
    expect(page.locator("#status")).to_contain_text("quiet water.wav:")
    assert_covers_sounds("quiet water", [(start, end) for start, end, _ in get_segments(page)])


def test_failed_job_is_marked_incomplete(page, scene_path):
    fail_once = """({ Captioner: { prototype } }) => {
      const { listen } = prototype;
      prototype.listen = () => { prototype.listen = listen; throw new Error("out of memory") };
    }"""
    expect(page.locator("#eventStatus")).not_to_have_text("Detecting…")
    evaluate_with_module(page, "captioner.js", fail_once)
    page.set_input_files("#file", scene_path)
    expect(page.locator("#status")).to_contain_text("incomplete")
    assert "out of memory" in page.text_content("#error")


def write_webm(path, spans, **options):
    """Write one repeated Opus packet over each `(start, end)` of `spans`, in seconds."""
    with av.open(path, "w", "webm", options=options) as container:
        stream = container.add_stream("libopus", 48000, layout="mono", options={"frame_duration": "120"})
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 48000), np.int16), layout="mono")
        frame.sample_rate = 48000
        template = stream.encode(frame)[-1]
        for pts in (pts for start, end in spans for pts in range(start * 48000, end * 48000, template.duration)):
            packet = av.Packet(bytes(template))
            packet.stream, packet.time_base, packet.pts, packet.dts = stream, template.time_base, pts, pts
            container.mux(packet)
    return path


def test_timestamp_gap_shows_warning(page, tmp_path):
    open_file(page, write_webm(tmp_path / "gap.webm", [(0, 3), (23, 26)]))
    expect(page.locator("#error")).to_have_text(re.compile(r"gap.webm lasts 0:2\d.*audiocaption caption"))
    for path in (write_webm(tmp_path / "continuous.webm", [(0, 6)]), ASSETS / "water.mp3"):
        open_file(page, path)
        assert page.text_content("#error") == ""


def test_rejected_file_preserves_list_and_shows_error(page, scene_path, tmp_path):
    open_file(page, scene_path)
    texts = get_list_texts(page)
    with av.open(tmp_path / "bell.aiff", "w") as container, av.open(ASSETS / "bell.wav") as source:
        stream = container.add_stream("pcm_s16be", 16000)
        container.mux([packet for frame in source.decode() for packet in stream.encode(frame)])
    live_webm = write_webm(tmp_path / "live.webm", [(0, 21 * 60)], live="1")  # no duration, as from MediaRecorder
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    for path, message in [
        (tmp_path / "bell.aiff", "bell.aiff has no audio.*audiocaption caption"),
        (live_webm, "live.webm is over 20 minutes.*audiocaption caption"),
    ]:
        page.set_input_files("#file", path)
        expect(page.locator("#error")).to_have_text(re.compile(message))
        expect(page.locator("#error")).to_be_in_viewport(ratio=1)
    page.evaluate(DROP_FILES, ["a.wav", "b.wav"])
    expect(page.locator("#error")).to_have_text("Drop one file or one directory at a time.")
    assert get_list_texts(page) == texts
    page.click("#dismiss")
    expect(page.locator("#error")).to_be_empty()


def format_in_python(extension, file, captions):
    output = io.StringIO()
    writer = CaptionWriter(output, extension)
    for caption in captions:
        writer.write(file, caption, True)
    return output.getvalue()


@pytest.mark.parametrize("extension", ["srt", "vtt", "csv"])
def test_downloads_equal_command_output(page, scene_path, extension):
    open_file(page, scene_path)
    rng = np.random.default_rng(0)
    texts = ["=1+1", " @a", "\tb", "<i>{\\an8} & -->", 'a, "b"\n\n2\r', "\x1b[0m\x85\u202e犬😀", ""]
    rows = [
        [text, round(rng.uniform(0, 99), 2), round(rng.uniform(), 3), float(start), round(start + rng.uniform(), 3)]
        for text, start in zip(texts, range(0, 7000, 1000), strict=True)
    ]
    set_rows = """({ store }, rows) => {
      const [{ captioner }] = store.recording.segments;
      const segments = rows.map(([text, specificity, confidence, start, end]) =>
        ({ captioner, start, end, caption: { text, specificity, confidence } }));
      store.setRecording({ name: "=a,b.wav", file: null, segments, detections: [] });
    }"""
    evaluate_with_module(page, "store.js", set_rows, rows)
    assert get_list_texts(page) == texts
    actual = download_file(page, lambda: page.click(f"#downloads [value={extension}]"))
    assert actual.decode() == format_in_python(extension, "=a,b.wav", [Caption(*row) for row in rows])


def assert_fits_phone(page):
    get_boxes = "(nodes) => nodes.filter((n) => n.checkVisibility()).map((n) => n.getBoundingClientRect().toJSON())"
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]
    controls = page.locator("button, select, summary, #specificity, [type=search], label:has(input)").evaluate_all(
        get_boxes
    )
    assert min(box["height"] for box in controls) >= 44
    label_edges = page.locator("#axis span").evaluate_all("""(nodes) => nodes.flatMap((node) => {
      const range = new Range();
      range.selectNodeContents(node);
      return [...range.getClientRects()].flatMap(({ left, right }) => [left, right]);
    })""")
    assert len(label_edges) >= 6
    assert min(np.diff(label_edges)) >= 16


def test_language_change_translates_page_and_captions(page, scene_path):
    open_file(page, scene_path)
    english_texts = get_list_texts(page)
    assert_fits_phone(page)
    page.select_option("#language", "ja")
    expect(page.locator("#captionText[lang=ja]")).to_have_text(JAPANESE)
    expect(page.locator("#status")).to_contain_text("scene.wav:")
    page.evaluate(DROP_FILES, ["1"])
    expect(page.locator("#error")).to_have_text(JAPANESE)
    latin_words = set(re.findall("[A-Za-z]{2,}", page.inner_text("main")))
    assert latin_words <= {"audiocaption", "caption", "English", "scene", "wav", "SRT", "VTT", "CSV", "AIFF", "ALAC"}
    assert_fits_phone(page)
    page.select_option("#language", "en")
    expect(page.locator("#captions span[lang]")).to_have_text(english_texts)
    english_keys, japanese_keys = evaluate_with_module(
        page, "messages.js", "(m) => Object.values(m.MESSAGES).map(Object.keys)"
    )
    assert english_keys == japanese_keys


def get_detections(page):
    """Return the `[source, start, end, score]` of each row of the event list."""
    function = "({ store }) => store.recording.detections.map((s) => [s.source, s.start, s.end, s.score])"
    return evaluate_with_module(page, "store.js", function)


def assert_detections_equal(page, events):
    starts = [event for event in events if event.kind == "start"]
    expect(page.locator("#eventStatus")).to_have_text(re.compile(f"^{len(starts)} event"))
    for (source, *numbers), start in zip(get_detections(page), starts, strict=True):
        end = next(event for event in events[events.index(start) + 1 :] if event.source == start.source)
        assert source == start.source
        assert numbers == pytest.approx([start.time, end.time, end.score], abs=0.07)
    assert page.locator("#events .heading").all_text_contents() == [start.source for start in starts]
    assert all(page.locator("#events .text").all_text_contents())


def test_file_events_equal_python_for_selected_sources(page, tmp_path):
    samples = mix_clips(5, ("dog.wav", 1), ("cat.wav", 4.4))
    open_file(page, write_wav(tmp_path / "pets.wav", samples))
    assert_detections_equal(page, detect_events(samples))
    assert {"dog", "cat"} <= {source for source, *_ in get_detections(page)}

    page.click("#sourceSummary")
    page.fill("#sourceFilter", "CAT")
    expect(page.locator("#sourceList [value=dog]")).to_be_hidden()
    page.check("#sourceList [value=cat]")
    assert_detections_equal(page, detect_events(samples, ["cat"]))
    assert_fits_phone(page)
    page.click("#events button")
    page.wait_for_function("() => player.played.length")
    assert page.evaluate("player.played.start(0)") == pytest.approx(get_detections(page)[0][1] - 0.5, abs=0.05)

    page.select_option("#language", "ja")
    expect(page.locator("#events .heading")).to_have_text([re.compile("猫")])
    assert all(map(JAPANESE.search, page.locator("#sourceList label").all_text_contents()))
    page.select_option("#language", "en")
    page.click("#clearSources")
    assert_detections_equal(page, detect_events(samples))
    page.click("#sourceSummary")


def test_microphone_event_is_shown_while_active(page):
    # The recorder gets only these blocks, so the event stays open until the microphone stops.
    replace_recorder = """(blocks) => {
      const { connect } = AudioNode.prototype;
      AudioNode.prototype.connect = ({ port }) => {
        AudioNode.prototype.connect = connect;
        for (const block of blocks) port.onmessage({ data: [Float32Array.from(block.split(","))] });
      };
    }"""
    blocks = mix_clips(3 * 8192 / RATE, ("dog.wav", 1)).reshape(3, -1) / 32768
    page.evaluate(replace_recorder, [",".join(map(str, block)) for block in blocks])
    page.click("#microphone")
    expect(page.locator("#activeSources")).to_contain_text("dog")
    expect(page.locator("#events .time-span").last).to_contain_text("– …")
    page.click("#microphone")
    expect(page.locator("#status")).to_contain_text("Microphone off")
    expect(page.locator("#activeSources")).to_be_empty()
    _, start, end, _ = [row for row in get_detections(page) if row[0] == "dog"][-1]
    assert 0 <= end - start < 1


def test_keyword_tokens_equal_sqlite(page):
    rng = random.Random(0)
    parts = "b t r l s y a e o ing ed eed ies sses ation ional ize ful ness ement ion ous ive able iti ly ic al logi"
    texts = ["".join(rng.choices(parts.split(), k=rng.randint(2, 5))) for _ in range(500)]
    texts += ["SFXDoorSlams01", "the Café's doors", "金属扉の音", "ｶﾞﾗｽが割れる", "いぬ", "Двери_2", "a-b (c)"]
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE VIRTUAL TABLE texts USING fts5 (text, tokenize = 'porter unicode61')")
        connection.execute("CREATE VIRTUAL TABLE tokens USING fts5vocab (texts, instance)")

        def join_tokens(text):
            connection.execute("REPLACE INTO texts (rowid, text) VALUES (1, ?)", (text,))
            return f" {' '.join(term for (term,) in connection.execute('SELECT term FROM tokens ORDER BY offset'))} "

        expected = [[join_tokens(build_document(text)), *map(join_tokens, list_query_phrases(text))] for text in texts]
    tokenize = (
        "(m, [texts, words]) => JSON.stringify(texts.map((x) => [m.buildDocument(x), ...m.listQueryPhrases(x, words)]))"
    )
    assert json.loads(evaluate_with_module(page, "keywords.js", tokenize, [texts, sorted(STOP_WORDS)])) == expected


@pytest.fixture(scope="module")
def search_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("search") / "library"
    (directory / "Doors").mkdir(parents=True)
    for name, clip in [("0001.wav", "dog.wav"), ("Doors/<b>Zqxv01.WAV", "cat.wav"), (".hidden.wav", "dog.wav")]:
        write_wav(directory / name, load_pcm(ASSETS / clip))
    write_wav(directory / "0002.wav", mix_clips(13, ("rooster.wav", 6)))
    for name in ("broken.wav", "notes.txt"):
        shutil.copy(REPOSITORY_ROOT / "LICENSE", directory / name)
    return directory


def run_search_command(search_directory, query):
    arguments = [search_directory, query, "--format", "json", "--index", search_directory.with_suffix(".sqlite")]
    with redirect_stdout(io.StringIO()) as output:
        assert main(["search", *map(str, arguments)]) == 0
    return [json.loads(line) for line in output.getvalue().splitlines()]


def test_search_of_selected_directory_equals_command(page, search_directory):
    choose_directory(page, "#directory", search_directory)
    expect(page.locator("#indexStatus")).to_have_text("library: 3 files")
    assert page.locator("#skippedPaths li").all_text_contents() == ["broken.wav"]
    for query in ["zqxv", "犬が吠える", "a cat at the door", "rooster"]:
        expected = run_search_command(search_directory, query)
        page.fill("#query", query)
        paths = [Path(result["file"]).relative_to(search_directory).as_posix() for result in expected]
        expect(page.locator("#results .heading").first).to_have_text(paths[0])
        actual = dict(
            zip(*(page.locator(f"#results .{x}").all_text_contents() for x in ("heading", "score")), strict=True)
        )
        expected_scores = {path: result["score"] for path, result in zip(paths, expected, strict=True)}
        assert {path: float(score) for path, score in actual.items()} == pytest.approx(expected_scores, abs=0.03)
        assert ("path only" in page.text_content("#queryNote")) == (query == "zqxv")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]

    page.locator("#results button").first.click()
    page.wait_for_function("() => preview.paused && preview.played.length")
    played_span = page.evaluate("[preview.played.start(0), preview.played.end(0)]")
    assert played_span[0] == pytest.approx(expected[0]["start"], abs=0.01)
    assert expected[0]["end"] - 0.01 <= played_span[1] < 13

    for query, note in [("qqxzj", "No word of the query is known"), ("犬" * 171, "over 512 bytes")]:
        page.fill("#query", query)
        expect(page.locator("#queryNote")).to_contain_text(note)
        expect(page.locator("#results li")).to_have_count(0)
    page.fill("#query", "")


# Automation cannot drop a real directory, so this mocks `FileSystemEntry`. A reader returns 100 entries a call.
DROP_DIRECTORY = """([name, count, content]) => {
  const createFile = (name) => ({ name, file: (resolve) => resolve(new File([Uint8Array.fromBase64(content)], name)) });
  const createDirectory = (name, entries) => ({ name, isDirectory: true, createReader() {
    const pending = [...entries];
    return { readEntries: (resolve) => resolve(pending.splice(0, 100)) };
  } });
  const clips = Array.from({ length: count }, (_, index) => createFile(`${index}.wav`));
  const others = Array.from({ length: 150 }, (_, index) => createFile(index % 2 ? `${index}.txt` : `.${index}.wav`));
  const entry = createDirectory(name, [...others, createDirectory("pets", clips)]);
  const dataTransfer = { files: [{}], items: [{ kind: "file", webkitGetAsEntry: () => entry }] };
  document.dispatchEvent(Object.assign(new Event("drop"), { dataTransfer }));
}"""


def test_dropped_directory_is_indexed_and_invalid_one_is_rejected(page):
    content = base64.b64encode((ASSETS / "dog.wav").read_bytes()).decode()
    page.evaluate(DROP_DIRECTORY, ["<i>sounds", 1, content])
    expect(page.locator("#indexStatus")).to_have_text("<i>sounds: 1 file")
    page.keyboard.type("dog")
    expect(page.locator("#results .heading")).to_have_text(["pets/0.wav"])
    for count, message in [(0, "other has no audio files"), (10_001, "other has over 10000 audio files")]:
        page.evaluate(DROP_DIRECTORY, ["other", count, content])
        expect(page.locator("#error")).to_contain_text(message)
    page.select_option("#language", "ja")
    expect(page.locator("#results .text[lang=ja]")).to_have_text([JAPANESE])
    page.select_option("#language", "en")
    expect(page.locator("#results .text[lang=en]")).to_have_count(1)


@pytest.fixture(scope="session")
def fine_tuned_model_path(tmp_path_factory):
    """The int8 export of a run with labels and a fallback decoder."""
    path = tmp_path_factory.mktemp("export") / "fine-tuned.tflite"
    command = [sys.executable, "-m", "export", REPOSITORY_ROOT / "tests/formats/3/edge", "--out", path]
    subprocess.run(command, cwd=REPOSITORY_ROOT, check=True)
    return path


@contextmanager
def open_model_page(browser, model_path):
    with run_server("--runtime", WEB_RUNTIME, "--model", model_path) as url, open_page(browser) as page:
        page.goto(url)
        yield page


def test_fine_tuned_model_captions_and_events_equal_python(browser, fine_tuned_model_path, scene_path):
    captioner = Captioner(fine_tuned_model_path)
    detector = captioner.create_detector(RATE)
    events = detector.feed(load_pcm(scene_path)) + detector.close()
    assert {event.source for event in events} & captioner.model.metadata["labels"].keys()
    with open_model_page(browser, fine_tuned_model_path) as page:
        open_file(page, scene_path)
        assert_timeline_equals(page, captioner.timeline(scene_path))
        assert_detections_equal(page, events)


@pytest.mark.parametrize("preset", ["edge", "paper"])
def test_model_without_detector_or_embedding_captions_like_python(browser, tmp_path, preset):
    captioner = Captioner(REPOSITORY_ROOT / "tests/formats/1" / preset / "model.tflite")
    rate = captioner.model.sample_rate
    path = write_wav(tmp_path / "scene.wav", concatenate_assets(*SCENE_ASSETS, rate=rate), rate)
    with open_model_page(browser, captioner.model.path) as page:
        open_file(page, path)
        assert_timeline_equals(page, captioner.timeline(path))
        assert page.text_content("#error") == ""
        expect(page.locator("#detection")).to_be_hidden()
        expect(page.locator("#search")).to_be_hidden()
        page.evaluate(DROP_DIRECTORY, ["sounds", 1, ""])
        expect(page.locator("#error")).to_contain_text("This model cannot search")


def test_static_site_reports_missing_files_and_queues_file_while_loading(browser, tmp_path):
    site = tmp_path / "demo"
    assert main(["serve", "--lang", "ja", "--runtime", str(WEB_RUNTIME), "--out", str(site)]) == 0
    clip = write_wav(tmp_path / "bell.wav", load_pcm(ASSETS / "bell.wav"))
    command = [sys.executable, "-u", "-m", "http.server", "--bind", "127.0.0.1", "--directory", tmp_path, "0"]
    wasm_files = {path: path.rename(path.with_suffix(".moved")) for path in site.rglob("*.wasm")}
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server,
        open_page(browser) as page,
    ):
        try:
            page.goto(re.search(r"http://[\d.:]+/", server.stdout.readline())[0] + "demo/")
            expect(page.locator("#error")).to_contain_text("LiteRT.js を読み込めません")
            for path, moved in wasm_files.items():
                moved.rename(path)

            model = (site / "model.tflite").rename(site / "model.moved")
            page.set_input_files("#file", clip)  # each request retries the load
            expect(page.locator("#error")).to_contain_text("model.tflite を読み込めません")
            (site / "model.tflite").write_text("<!doctype html>")
            os.utime(site / "model.tflite", (0, 0))  # so that the restored file is newer than the cached one
            page.set_input_files("#file", clip)
            expect(page.locator("#error")).to_contain_text("model.tflite は壊れている")
            model.replace(site / "model.tflite")

            delay_fetch = """const ready = new Promise((resolve) => (window.resumeFetch = resolve));
              const originalFetch = fetch;
              window.fetch = (...args) => ready.then(() => originalFetch(...args));"""
            page.add_init_script(delay_fetch)
            page.goto(page.url + "index.html")
            expect(page.locator("#status")).to_contain_text("モデルを読み込んでいます")
            page.set_input_files("#file", clip)
            page.evaluate("resumeFetch()")
            expect(page.locator("#captionText[lang=ja]")).to_have_text(JAPANESE)
        finally:
            server.terminate()
