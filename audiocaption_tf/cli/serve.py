"""`audiocaption serve`: serve the browser page, or write it as static files."""

import argparse
import sys
import threading
import webbrowser
from pathlib import Path

from audiocaption_tf.cli.options import add_model_options, load_captioner


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument(
        "--port", type=int, default=8642, metavar="N", help="0 selects a free one (default: %(default)s)"
    )
    parser.add_argument("--runtime", type=Path, metavar="DIR", help="load LiteRT.js from an npm install, not a CDN")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write the page as static files instead of serving it")
    parser.add_argument("--no-browser", action="store_true", help="only print the URL")


def run(args: argparse.Namespace) -> int:
    from audiocaption_tf.runtime.model import BUNDLED_DIRECTORY
    from audiocaption_tf.web.server import HOST, create_server
    from audiocaption_tf.web.site import build_site, write_site

    models = [load_captioner(args.model, args.lang).model]
    if not args.model:
        other_languages = sorted({path.stem for path in BUNDLED_DIRECTORY.glob("*.tflite")} - {models[0].language})
        models += [load_captioner(None, language).model for language in other_languages]
    site = build_site(models, args.runtime)
    if args.out:
        write_site(site, args.out)
        print(f"Wrote {len(site)} files to {args.out}", file=sys.stderr)
        return 0
    with create_server(site, args.port) as server:
        url = f"http://{HOST}:{server.server_port}/"
        print(url, flush=True)
        print("Press Ctrl+C to stop.", file=sys.stderr)
        if not args.no_browser:  # on a thread, because `open` waits for some browsers to exit
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        server.serve_forever()
    return 0
