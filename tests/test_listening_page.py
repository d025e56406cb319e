"""The listening-test page, in each browser."""

import json
from dataclasses import replace

import pytest

from audiocaption_tf.evaluation.clips import EvaluationClip
from audiocaption_tf.evaluation.listening import build_key, write_test_page
from audiocaption_tf.evaluation.listening_files import read_answers
from audiocaption_tf.evaluation.ratings import summarize_ratings
from test_support.audio_files import ASSETS
from test_support.browser import download_file
from tests.browser_fixtures import browser_fixture, page_fixture  # noqa: F401
from tests.page_layout import PHONE_VIEWPORT, has_horizontal_overflow, measure_min_contrast

CLIPS = [EvaluationClip(ASSETS / f"{name}.wav", [], 0, (f"{name}.wav",)) for name in ("dog", "cat")]
SYSTEMS = {"auto": ["Fair dog.", "Same."], "c = 20": ["Poor dog.", "Same."], "human": ["good <b>dog", "Good cat"]}
ENABLED_CHOICE = '#choices [aria-disabled="false"]'


@pytest.fixture
def open_test(page, tmp_path):
    def open_test(kind="acceptability", systems=SYSTEMS, language="en", clips=CLIPS):
        key = build_key(kind, clips, systems, language)
        with (tmp_path / "test.html").open("wb") as file:
            write_test_page(file, key, clips, language)
        page.goto((tmp_path / "test.html").as_uri())
        return key

    return open_test


@pytest.fixture
def save_answers(tmp_path):
    def save_answers(page):
        path = tmp_path / f"answers-{len(list(tmp_path.iterdir()))}.json"
        path.write_bytes(download_file(page, lambda: page.click("#save")))
        return path

    return save_answers


def answer_trial(page, select_choice=lambda *captions: 0):
    """Wait for playback to unlock the choices, and click the one that `select_choice` returns for the captions."""
    page.wait_for_selector(ENABLED_CHOICE)
    captions = page.locator(".caption").all_text_contents()
    page.locator("#choices button").nth(select_choice(*captions)).click()
    return captions


def read_state(page):
    return page.evaluate("JSON.parse(localStorage.getItem(localStorage.key(0)))")


def click_and_confirm(page, selector, *, accept):
    """Click `selector`, answer its confirmation dialog, and return the dialog's message."""
    messages = []
    page.once("dialog", lambda dialog: (messages.append(dialog.message), (dialog.dismiss, dialog.accept)[accept]()))
    page.click(selector)
    return messages[0]


def compute_means(key, *paths):
    summary = summarize_ratings(key, read_answers(paths, key, pytest.fail))
    return {row["system"]: row["mean"] for row in summary["systems"]}


def test_acceptability_answers_persist_across_reload(page, open_test, save_answers):
    choices = {"Good <b>dog.": 0, "Good cat.": 0, "Fair dog.": 1, "Same.": 2, "Poor dog.": 3}
    key = open_test()
    page.click("#play")
    displayed_captions = answer_trial(page, choices.get)
    page.reload()
    page.click("#play")
    for _ in range(4):
        displayed_captions += answer_trial(page, choices.get)
    assert sorted(displayed_captions) == sorted(choices) and page.is_visible("#done")
    assert compute_means(key, save_answers(page)) == {"auto": 1.5, "c = 20": 0.5, "human": 3}
    assert "Saved all 5 answers" in page.inner_text("#status")


def test_identical_pairs_are_omitted_and_scored_neutral(page, open_test, save_answers):
    key = open_test("ab", {"auto": ["3 dog", "3 cat"], "c = 20": ["5 dog", "3 cat."], "c = 50": ["1 dog", "4 cat"]})
    page.click("#play")
    for _ in range(3):
        first, second = answer_trial(page, lambda a, b: 2 - (int(a[0]) - int(b[0])))
        assert first != second
    assert page.is_visible("#done")
    means = compute_means(key, save_answers(page))
    assert (means["c = 20"], means["c = 50"], means["best c"]) == (1, -0.5, 1.5)


@pytest.mark.parametrize("receives_events", [True, False])
def test_second_tab_preserves_answers(page, open_test, save_answers, receives_events):
    if not receives_events:  # as in a frozen background tab
        page.add_init_script(
            "for (const type of ['storage', 'focus']) addEventListener(type, (e) => e.stopImmediatePropagation())"
        )
    open_test()
    page.click("#play")
    answer_trial(page)
    second_tab = page.context.new_page()
    second_tab.goto(page.url)
    second_tab.click("#play")
    for _ in range(2):
        answer_trial(second_tab)
    second_tab.close()
    if receives_events:
        page.wait_for_selector("#position:text('4 / 5')")
    page.keyboard.press("4")
    assert list(json.loads(save_answers(page).read_text())["answers"].values()) == [3, 3, 3]


def test_double_click_changes_one_answer(page, open_test):
    open_test()
    page.click("#play")
    for _ in range(2):
        answer_trial(page)
    page.click("#back", click_count=2)
    assert page.locator('#choices [aria-pressed="true"]').inner_text().startswith("1")
    page.locator("#choices button").last.dblclick()
    state = read_state(page)
    assert (state["position"], [state["answers"][str(index)] for index in state["order"][:2]]) == (1, [0, 3])


def test_new_listener_requires_confirmation_and_load_restores_answers(page, open_test, save_answers, tmp_path):
    open_test("ab", {f"s{index}": [f"Dog {index}", f"Cat {index}"] for index in range(21)})
    page.click("#play")
    answer_trial(page)
    assert "not saved" in click_and_confirm(page, "#restart", accept=False)
    path, first_state = save_answers(page), read_state(page)
    assert f"Saved 1 of 40 answers as answers-{first_state['listener']}.json" in page.inner_text("#status")
    assert "1 of 40" in click_and_confirm(page, "#restart", accept=True)
    assert all(first_state[name] != read_state(page)[name] for name in ("listener", "order", "swapped", "answers"))

    foreign = tmp_path / "foreign.json"
    foreign.write_text(json.dumps(json.loads(path.read_text()) | {"test": "another"}))
    page.set_input_files("#file", foreign)
    page.wait_for_selector("#status:text('not an answers file')")
    assert read_state(page)["answers"] == {}
    page.set_input_files("#file", path)
    page.wait_for_selector("#status:text('1 of 40 trials')")
    assert all(first_state[name] == read_state(page)[name] for name in ("listener", "answers", "position"))

    page.click("#play")
    answer_trial(page)
    page.set_input_files("#file", path)  # an older file of the same listener
    page.wait_for_selector("#status:text('2 of 40 trials')")


def test_choices_require_playback_and_accept_keyboard_input(page, open_test):
    open_test(clips=[replace(clip, file=ASSETS / "baby.mp3") for clip in CLIPS])
    page.wait_for_function("() => player.duration")
    page.click("#seek")
    page.wait_for_function("() => player.currentTime >= 0.5 && !player.seeking")
    page.keyboard.press("1")
    assert (page.locator(ENABLED_CHOICE).count(), page.inner_text("#position")) == (0, "1 / 5")

    page.locator("#seek").fill("0")
    page.click("#play")
    page.wait_for_selector(ENABLED_CHOICE)
    page.keyboard.press("2")
    page.locator("#choices button").last.focus()
    for _ in range(2):
        page.wait_for_selector(ENABLED_CHOICE)
        page.keyboard.press("Enter")
    assert sorted(read_state(page)["answers"].values()) == [0, 0, 2]


@pytest.mark.parametrize("language", ["en", "ja"])
def test_choices_keep_fixed_layout_on_phone(page, open_test, language):
    page.set_viewport_size(PHONE_VIEWPORT)
    open_test("ab", {"a": ["Dog", "Cat"], "b": ["A dog", "A cat meows" + ", and then again" * 8]}, language)
    buttons = page.locator("#choices button, nav button")
    script = "elements => elements.map((element) => [element.offsetTop, element.offsetWidth])"
    initial_layout = buttons.evaluate_all(script)
    assert len({top for top, _ in initial_layout[:5]}) == 1 and abs(initial_layout[0][1] - initial_layout[4][1]) <= 1
    assert not has_horizontal_overflow(page)
    page.click("#play")
    for _ in range(2):
        answer_trial(page)
        assert buttons.evaluate_all(script) == initial_layout
    for selector in ("#done", "#save"):
        box = page.locator(selector).bounding_box()
        assert 0 <= box["y"] <= PHONE_VIEWPORT["height"] - box["height"] + 1
    assert min(measure_min_contrast(page, selector) for selector in ("#position", "#captions b")) >= 4.5
