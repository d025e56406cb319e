"""Exports a run as one verified `.tflite` file."""

import csv
import io
import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from audiocaption_tf.errors import ModelError
from audiocaption_tf.exporting import flatbuffer, verification
from audiocaption_tf.exporting.conversion import append_archive
from audiocaption_tf.exporting.endpoint import Thresholds
from audiocaption_tf.exporting.quantization import quantize_weights
from audiocaption_tf.exporting.signatures import Signatures
from audiocaption_tf.files import OutputType, open_output
from audiocaption_tf.runtime.audio import load_audio
from audiocaption_tf.runtime.model import BUNDLED_DIRECTORY, FORMAT, FORMAT_VERSION, compute_graph_checksum
from audiocaption_tf.training.run import Run

MIN_FLOAT_AGREEMENT = 0.75  # rounding may break a tie between two words differently; less is a faulty conversion
EXPORTED_MODEL = OutputType("an exported model", f'"format": "{FORMAT}"'.encode())


@dataclass(frozen=True)
class ExportReport:
    path: Path
    size: int  # in bytes
    caption_count: int  # compared with Keras
    agreement: dict[str, verification.Agreement]  # for "float" and, unless the file is float, "int8"
    encode_seconds: float
    decode_seconds: float

    def __str__(self) -> str:
        agreement = "; ".join(
            f"{precision} {identical_count} of {self.caption_count} captions ({word_fraction:.0%} of words)"
            for precision, (identical_count, word_fraction) in self.agreement.items()
        )
        return (
            f"Wrote      {self.path}\n"
            f"Size       {self.size:,} bytes, {list(self.agreement)[-1]}\n"
            f"Agreement  with Keras: {agreement}\n"
            f"Latency    {self.encode_seconds * 1e3:.1f} ms to encode {verification.CLIP_SECONDS} s and "
            f"{self.decode_seconds * 1e3:.1f} ms to decode a caption, on one thread"
        )


def export(
    run: Run,
    path: str | os.PathLike[str],
    *,
    int8: bool = True,
    recordings: Sequence[Path] = (),
    thresholds: Thresholds | None = None,
    bundle_directory: Path = BUNDLED_DIRECTORY,
) -> ExportReport:
    """Write `run` as a `.tflite` file, which replaces `path` only if its captions agree with the Keras model's.

    Args:
        int8: Whether to quantize the weights.
        recordings: The audio files on which to compare the captions. Without any, synthetic signals are used.
        thresholds: The settings of the endpoint detector. None selects the defaults.
        bundle_directory: Contains the event head, and the sources' default thresholds and cues.
    """
    path = Path(path)
    EXPORTED_MODEL.check_replaceable(path)
    if not all(np.isfinite(weight).all() for weight in run.encoder.get_weights() + run.decoder.get_weights()):
        raise ModelError("the run has NaN or infinite weights: its training diverged")
    signatures = Signatures(run, thresholds, bundle_directory)
    sample_rate = signatures.front_end.sample_rate
    clips = [load_audio(file, sample_rate)[: verification.CLIP_SECONDS * sample_rate] for file in recordings]
    clips = clips or verification.generate_test_signals(sample_rate)
    expected, float_graph, agreement = verification.caption_with_keras(run, clips), signatures.convert(), {}
    with tempfile.TemporaryDirectory() as directory:
        candidate_path = Path(directory, "model.tflite")
        for precision in ("float", "int8")[: 1 + int8]:
            candidate_path.write_bytes(package_model(signatures, float_graph, int8=precision == "int8"))
            actual = verification.caption_with_tflite(candidate_path, clips)
            agreement[precision] = verification.measure_agreement(expected, actual, run.language)
            if (count := agreement["float"].identical_count) < MIN_FLOAT_AGREEMENT * len(expected):
                raise ModelError(
                    f"the conversion gives {count} of Keras's {len(expected)} captions; nothing was written"
                )
        with open_output(path, EXPORTED_MODEL) as file:
            size = file.write(candidate_path.read_bytes())
        return ExportReport(path, size, len(expected), agreement, *verification.measure_latency(candidate_path))


def package_model(signatures: Signatures, float_graph: bytes, *, int8: bool) -> bytes:
    """Return the content of a model file: the result of `signatures.convert`, then its metadata and vocabulary."""
    run, model = signatures.run, flatbuffer.parse_model(float_graph)
    if int8:
        quantize_weights(model)
    graph = flatbuffer.serialize_model(model)
    metadata = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "preset": run.config.preset,
        "language": run.language,
        **signatures.metadata,
        "levels": run.levels,
        "sources": run.config.source_names,
        **({"labels": run.get_label_thresholds()} if run.config.labels else {}),
        "data": run.data,
        **compute_graph_checksum(graph),
    }
    vocabulary = io.StringIO()
    information = (round(nats, 5) for nats in run.vocabulary.information)
    rows = [("word", "information"), *zip(run.vocabulary.words, information, strict=True)]
    csv.writer(vocabulary, lineterminator="\n").writerows(rows)
    return append_archive(graph, {"vocabulary.csv": vocabulary.getvalue(), "metadata.json": json.dumps(metadata)})
