"""Recall and false alerts of `detect --for PHRASE`, with the subtitle label of each ESC-50 category as the phrase.

python -m benchmarks.phrases --data DIR [--model M.tflite]
"""

from collections import defaultdict

import numpy as np

from audiocaption_tf import Captioner
from audiocaption_tf.runtime.model import BlockBuffer
from audiocaption_tf.runtime.phrases import PhraseMatcher
from benchmarks.arguments import build_data_parser
from benchmarks.detection import AlertCounts
from recipe.dataset import SAMPLE_RATE
from recipe.event_streams import CATEGORIES, StreamMixer, load_esc50_clips


def main() -> None:
    options = build_data_parser(__doc__).parse_args()
    model, mixer = Captioner(options.model).model, StreamMixer(options.data, seed=0)
    clips, cues = load_esc50_clips(options.data, validation=True), model.metadata["cues"]
    categories = {
        cues[model.sources.index(source)]: category
        for source, category in CATEGORIES.items()
        if any(clip.category == category for clip in clips)
    }
    print("| Condition | In 1 s | At all | False alerts an hour for each phrase |")
    print("|---" * 4 + "|")
    for condition, streams in {
        "Quiet": mixer.iter_streams(clips),
        "Under speech": mixer.iter_streams(clips, has_speech=True),
        "Back to back": mixer.iter_streams(clips, gap_seconds=(0, 0)),
    }.items():
        counts, hours = AlertCounts(), 0.0
        for stream in streams:
            matcher, times = PhraseMatcher(model, dict.fromkeys(categories), 0), defaultdict(list)
            for block_count, block in enumerate(BlockBuffer(model.block_size).feed(stream.samples), 1):
                for decision in matcher.process_block(block):
                    if decision.kind == "start":
                        times[decision.source].append(block_count * model.block_size / SAMPLE_RATE)
            for phrase, category in categories.items():
                counts.add_stream(condition, stream, category, np.array(times[phrase]))
            hours += len(stream.samples) / SAMPLE_RATE / 3600
        recalls = [f"{hits[condition] / len(clips):.0%}" for hits in (counts.timely, counts.detected)]
        false_alert_rate = counts.false_alerts[condition] / hours / len(categories)
        print(f"| {condition} | {' | '.join(recalls)} | {false_alert_rate:.1f} |")


if __name__ == "__main__":
    main()
