"""Compare the captions and the latency of the Python, C, Chromium and ARM clients.

    python -m benchmarks.clients DIRECTORY        or        python -m benchmarks.clients --data DIR

Run `.ci/system` first. Every client gets the same 16-bit samples at the model's rate, and gives one caption a clip.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from audiocaption_tf.runtime.directories import find_audio_files
from audiocaption_tf.runtime.model import Model, get_bundled_path
from recipe.dataset import list_esc50_clips
from test_support.browser import launch_browser, open_page
from test_support.clients import (
    ARM_PYTHON,
    REPOSITORY_ROOT,
    WEB_RUNTIME,
    build_c_client,
    load_pcm,
    run_server,
    write_wav,
)

type TimedTexts = list[tuple[str, float]]  # each clip's caption and latency in seconds

PYTHON_SCRIPT = """
import json, sys, time
from audiocaption_tf import Captioner
from audiocaption_tf.runtime.audio import load_audio
captioner = Captioner(sys.argv[1])
rate = captioner.model.sample_rate
for path in sys.argv[3:]:
    samples = load_audio(path, rate)
    start_time = time.perf_counter()
    text = captioner.caption(samples, rate, sys.argv[2]).text
    print(json.dumps([text, time.perf_counter() - start_time]))
"""
PAGE_SCRIPT = """async ([files, specificity]) => {
  const { Captioner } = await import("./captioner.js");
  const { decodeFile } = await import("./decoding.js");
  const metadata = await (await fetch("metadata.json")).json();
  const captioner = await Captioner.load("model.tflite", metadata);
  const results = [];
  for (const file of files) {
    const { samples } = await decodeFile(file, metadata.sample_rate);
    const startTime = performance.now();
    const { text } = await captioner.describe(await captioner.hear(samples), specificity);
    results.push([text, (performance.now() - startTime) / 1000]);
  }
  return results;
}"""


def run_in_python(python: str | Path, model: Model, clips: list[Path], specificity: str) -> TimedTexts:
    command = [python, "-c", PYTHON_SCRIPT, model.path, specificity, *clips]
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return [tuple(json.loads(line)) for line in output.splitlines()]


def run_in_c(model: Model, clips: list[Path], specificity: str) -> TimedTexts:
    command = [str(build_c_client(clips[0].parent)), "-w", "-s", specificity, str(model.path)]
    results = []
    for clip in clips:
        samples = load_pcm(clip, model.sample_rate).tobytes()
        start_time = time.perf_counter()
        output = subprocess.run(command, input=samples, capture_output=True, check=True).stdout
        results.append((output.decode().rstrip("\n").split("\t")[2], time.perf_counter() - start_time))
    return results


def run_in_chromium(model: Model, clips: list[Path], specificity: str) -> TimedTexts:
    with (
        run_server("--model", model.path, "--runtime", WEB_RUNTIME) as url,
        launch_browser("chromium") as browser,
        open_page(browser) as page,
    ):
        page.goto(url)
        page.wait_for_selector("#specificity:enabled")
        page.evaluate("document.body.innerHTML = '<input type=file multiple>'")
        page.set_input_files("input", clips)
        files = page.evaluate_handle("document.querySelector('input').files")
        return list(map(tuple, page.evaluate(PAGE_SCRIPT, [files, model.parse_specificity(specificity)])))


CLIENTS: dict[str, Callable[[Model, list[Path], str], TimedTexts]] = {
    "Python": partial(run_in_python, sys.executable),
    "C (including start-up)": run_in_c,
    "Chromium": run_in_chromium,
    "ARM (under emulation)": partial(run_in_python, ARM_PYTHON),
}


def count_matches(rows: TimedTexts, references: TimedTexts) -> int:
    return sum(row[0] == reference[0] for row, reference in zip(rows, references, strict=True))


def list_validation_clips(data: Path) -> list[Path]:
    """Return ESC-50's validation clips sorted by category, so that an evenly spaced sample covers many categories."""
    return [
        clip.path for clip in sorted(list_esc50_clips(data, validation=True), key=lambda clip: (clip.label, clip.path))
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("directory", nargs="?", type=Path, help="a directory of recordings")
    source.add_argument("--data", type=Path, help="a directory with esc50/index.csv, to use fold 4")
    parser.add_argument("-n", type=int, default=40, help="the number of clips (default: 40)")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--specificity", default="auto")
    args = parser.parse_args()

    model = Model((args.model or get_bundled_path()).absolute())
    paths = list_validation_clips(args.data) if args.data else list(find_audio_files(args.directory))
    clip_count = min(args.n, len(paths))
    if clip_count < 1:
        parser.error("there are no clips to compare")
    selected_paths = [paths[i * len(paths) // clip_count] for i in range(clip_count)]
    with tempfile.TemporaryDirectory() as directory:
        clips = [
            write_wav(Path(directory, f"{index}.wav"), load_pcm(path, model.sample_rate), model.sample_rate)
            for index, path in enumerate(selected_paths)
        ]
        results = {name: run_client(model, clips, args.specificity) for name, run_client in CLIENTS.items()}
    original_file_results = run_in_chromium(model, selected_paths, args.specificity)

    print("| Client | Same text as Python | Median ms a clip |\n|---|---|---|")
    for name, rows in results.items():
        milliseconds = 1000 * statistics.median(seconds for _, seconds in rows)
        print(f"| {name} | {count_matches(rows, results['Python'])} of {clip_count} | {milliseconds:.1f} |")
    mismatch_indices = [i for i in range(clip_count) if len({rows[i][0] for rows in results.values()}) > 1]
    print(f"\nAll four agree on {clip_count - len(mismatch_indices)} of {clip_count} clips.")
    match_count = count_matches(original_file_results, results["Python"])
    print(f"When it decodes and resamples the original files itself, Chromium matches Python on {match_count}.")
    for index in mismatch_indices:
        print(f"\n{selected_paths[index].name}")
        for name, rows in results.items():
            print(f"  {name.split()[0]:9}{rows[index][0]}")


if __name__ == "__main__":
    main()
