"""`audiocaption subtitle`: cues such as `[dog barking]`, as SRT or WebVTT."""

import argparse
from contextlib import closing
from pathlib import Path

from audiocaption_tf.cli import print_diagnostic
from audiocaption_tf.cli.options import add_model_options, add_track_option, load_captioner, mute_native_stderr
from audiocaption_tf.cli.progress import ProgressBar
from audiocaption_tf.cli.startup import disable_blas_threads
from audiocaption_tf.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("video", metavar="VIDEO", help="a video or audio file")
    parser.add_argument("--out", type=Path, required=True, metavar="OUT.srt|OUT.vtt", help="the file to write")
    parser.add_argument("--dialogue", type=Path, metavar="IN.srt", help="subtitles to merge with the sound cues")
    parser.add_argument("--dialogue-encoding", default="utf-8", metavar="NAME", help="default: utf-8")
    add_track_option(parser)
    add_model_options(parser)


@mute_native_stderr()
def run(args: argparse.Namespace) -> int:
    disable_blas_threads()
    from audiocaption_tf.runtime.audio import iter_audio_chunks
    from audiocaption_tf.runtime.detector import EventTracker, check_detector
    from audiocaption_tf.subtitles import files
    from audiocaption_tf.subtitles.cues import DETECTION_THRESHOLD, CueBuilder, pair_events

    subtitle_format = files.get_subtitle_format(args.out)
    dialogue = files.read_dialogue(args.dialogue, args.dialogue_encoding) if args.dialogue else []
    if args.dialogue and args.out.exists() and args.out.samefile(args.dialogue):
        raise UsageError(f"--out would replace the dialogue file {args.dialogue}; choose another path")
    model = load_captioner(args.model, args.lang).model
    check_detector(model)
    builder = CueBuilder(model.metadata)
    files.check_replaceable(args.out, dialogue, builder.labels.values())

    tracker, events = EventTracker(model, dict.fromkeys(builder.labels, DETECTION_THRESHOLD), include_text=False), []
    with closing(ProgressBar(bar_format="{n:.0f} s of audio in {elapsed}")) as progress:
        for chunk in iter_audio_chunks(args.video, None, model.sample_rate, args.track):
            events += tracker.feed(chunk)
            progress.update(len(chunk) / model.sample_rate)
    cues = builder.build_cues(pair_events(events + tracker.flush()))
    files.write_subtitles(args.out, files.format_subtitles(cues, dialogue, subtitle_format))
    print_diagnostic(f"wrote {len(cues)} sound cue(s) and {len(dialogue)} dialogue subtitle(s) to {args.out}")
    return 0
