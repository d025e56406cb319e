"""Time every feature through every interface, one benchmark after another. Each also runs on its own.

python -m benchmarks [--quick] [--yamnet yamnet.tflite] [--whisper]
"""

import argparse
import subprocess
import sys

from test_support.audio_files import ASSETS


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small inputs, to check that the benchmarks run")
    parser.add_argument("--yamnet", help="Google's yamnet.tflite, to compare with")
    parser.add_argument("--whisper", action="store_true", help="compare with whisper-tiny; needs transformers")
    args = parser.parse_args()
    quick_option = ["--quick"] * args.quick
    baselines = ["--whisper"] * args.whisper + (["--yamnet", args.yamnet] if args.yamnet else [])
    benchmarks = {
        "clip": quick_option + baselines,
        "cold_start": quick_option,
        "directory": quick_option,
        "long_recording": quick_option,
        "live_input": quick_option,
        "detection_cost": quick_option,
        "search_speed": quick_option,
        "clients": [str(ASSETS)],
        "paper_export": [],
        "paper_epoch": ["--pairs", "400"] * args.quick,
        "training": ["--hours", "0.1", "0.2"] * args.quick,
    }
    failed = []
    for name, options in benchmarks.items():
        print(f"\n## benchmarks.{name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *options], check=False).returncode:
            failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
