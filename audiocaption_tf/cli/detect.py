"""`audiocaption detect`: sound events as JSON Lines, from a microphone, stdin, a file or a URL."""

import argparse
import math
import re
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

from audiocaption_tf.cli import print_diagnostic
from audiocaption_tf.cli.formats import escape_unprintable, format_json_line
from audiocaption_tf.cli.live_input import (
    add_live_input_options,
    open_microphone,
    open_stdin,
    print_devices,
    print_start_notice,
)
from audiocaption_tf.cli.options import add_model_options, add_track_option, load_captioner, mute_native_stderr
from audiocaption_tf.cli.signals import handle_stop_signals
from audiocaption_tf.errors import UsageError

if TYPE_CHECKING:
    from audiocaption_tf.alerts.inputs import AudioInput
    from audiocaption_tf.alerts.mqtt import MqttPublisher

SOURCE_ITEM = re.compile(r'((?:"[^"]*"|[^,:])*)(?::([^,]*))?')  # commas and colons in double quotes are text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # Any number of inputs is parsed, since argparse would print an extra URL with its password.
    parser.add_argument("inputs", nargs="*", metavar="FILE|URL", help="one input (default: the microphone)")
    add_live_input_options(parser)
    parser.add_argument("--list-sources", action="store_true", help="list the sources and thresholds, and exit")
    parser.add_argument(
        "--for",
        dest="sources",
        type=_parse_sources,
        action="extend",
        metavar="SOURCE[:THRESHOLD],...",
        help="the sources or phrases to report, such as 'dog,glass:0.7,a door slams' (default: all sources)",
    )
    parser.add_argument(
        "--cooldown", type=float, default=0.0, metavar="SECONDS", help="the minimum time between starts of one source"
    )
    parser.add_argument("--exec", dest="command", metavar="CMD", help="run for each line, with AUDIOCAPTION_* set")
    parser.add_argument("--mqtt", metavar="URL", help="publish to mqtt[s]://[USER:PASSWORD@]HOST[:PORT][/PREFIX]")
    parser.add_argument("--name", help="the device's name in MQTT topics (default: from the input)")
    parser.add_argument(
        "--timeout",
        type=float,
        default=10.0,
        metavar="SECONDS",
        help="report offline after this long without audio (default: 10)",
    )
    add_track_option(parser)
    add_model_options(parser)


@mute_native_stderr()
def run(args: argparse.Namespace) -> int:
    from audiocaption_tf.alerts.command import CommandRunner
    from audiocaption_tf.alerts.monitor import iter_alerts
    from audiocaption_tf.runtime.detector import EventTracker

    if args.list_devices:
        print_devices()
        return 0
    if not 0 < args.timeout < math.inf:
        raise UsageError(f"--timeout must be a number of seconds above 0, not {args.timeout}")
    model = load_captioner(args.model, args.lang).model
    tracker = EventTracker(model, None if args.sources is None else dict(args.sources), args.cooldown)
    if args.list_sources:
        for source, threshold in sorted(zip(model.sources, model.metadata["thresholds"], strict=True)):
            print(f"{escape_unprintable(source)}:{threshold}")
        return 0
    audio_input, stop_requested = _create_input(args), Event()
    with ExitStack() as stack:
        sinks: list[CommandRunner | MqttPublisher] = []
        if args.command:
            sinks.append(stack.enter_context(closing(CommandRunner(args.command, print_diagnostic))))
        if args.mqtt is not None:
            from audiocaption_tf.alerts import mqtt

            name = args.name or audio_input.device_name
            publisher = mqtt.MqttPublisher(
                args.mqtt, name, tracker.sources, print_diagnostic, enable_sensors=args.sources is not None
            )
            sinks.append(stack.enter_context(closing(publisher)))
        if audio_input.reconnects:
            print_start_notice(audio_input.name)
        stack.enter_context(handle_stop_signals(stop_requested))
        for alert in stack.enter_context(closing(iter_alerts(audio_input, tracker, args.timeout, stop_requested))):
            for sink in sinks:
                sink.send(alert)
            print(format_json_line(asdict(alert)), flush=True)
    return 0


def _parse_sources(text: str) -> list[tuple[str, float | None]]:
    """An argparse type."""
    items = [match.groups() for match in SOURCE_ITEM.finditer(text) if match[0].strip()]
    try:
        sources = [(name, None if threshold is None else float(threshold)) for name, threshold in items]
    except ValueError:
        sources = []
    if not sources:
        raise argparse.ArgumentTypeError(f"must be names with optional thresholds, as in dog,glass:0.7, not {text!r}")
    return sources


def _create_input(args: argparse.Namespace) -> AudioInput:
    from audiocaption_tf.alerts import inputs

    if len(args.inputs) + args.stdin + (args.device is not None) > 1:
        raise UsageError("give one input: a file, a URL, --device or --stdin; quote a name that has a space")
    location = args.inputs[0] if args.inputs else None
    if args.stdin or "-" in (location, args.device):
        return inputs.create_file_input(open_stdin(args), args.track, print_diagnostic)
    if location is None:
        return inputs.create_microphone_input(open_microphone(args, print_diagnostic))
    if args.rate or args.channels:
        raise UsageError("--rate and --channels apply to --stdin and to a microphone")
    if "://" in location:
        return inputs.create_network_input(location, args.track, print_diagnostic)
    if "@" in location and not Path(location).exists():  # it may be a mistyped URL with a password
        raise UsageError("the input is neither an existing file nor a URL such as rtsp://USER:PASSWORD@HOST/PATH")
    return inputs.create_file_input(location, args.track, print_diagnostic)
