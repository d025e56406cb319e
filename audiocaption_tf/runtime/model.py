"""One exported `.tflite` file: its metadata and its signatures."""

import json
import math
import os
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from audiocaption_tf.errors import ModelError, UsageError, format_os_error
from audiocaption_tf.runtime.caption import Caption, Source
from audiocaption_tf.runtime.downmix import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE

FORMAT, FORMAT_VERSION = "audiocaption-tf", 1
BUNDLED_DIRECTORY = Path(__file__).parents[1] / "bundled"
AUTO = 0.0
MAX_SPECIFICITY = 1000.0
MIN_SOURCE_SCORE, MAX_SOURCES = 0.3, 5
# What zipfile, json, NumPy and LiteRT raise on a corrupt file.
CORRUPTION_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, RuntimeError, TypeError, ValueError)

Specificity = str | float


def get_bundled_path(language: str = "en") -> Path:
    """Return the model that ships with the package for a language."""
    models = {path.stem: path for path in sorted(BUNDLED_DIRECTORY.glob("*.tflite"))}
    if str(language).lower() not in models:
        raise UsageError(f"no model is bundled for the language {language!r}; there are: {', '.join(models)}")
    return models[language.lower()]


def read_metadata(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the `metadata.json` in the zip that ends a model file, if this release can run that file."""
    try:
        with zipfile.ZipFile(path) as archive:
            metadata = json.loads(archive.read("metadata.json"))
        if metadata["format"] != FORMAT:
            raise ValueError(metadata["format"])
        if metadata["format_version"] > FORMAT_VERSION:
            raise ModelError(
                f"{path}: the model has format {metadata['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade audiocaption-tf"
            )
    except IsADirectoryError:
        raise ModelError(f"{path}: is a directory; `audiocaption export` converts a run to a .tflite file") from None
    except OSError as error:
        raise ModelError(f"{path}: {format_os_error(error)}") from error
    except CORRUPTION_ERRORS as error:
        raise ModelError(f"{path}: not an audiocaption-tf model, or an incomplete copy of one") from error
    return dict(metadata)


def compute_graph_checksum(graph: bytes) -> dict[str, int]:
    """Return the metadata entries that identify `graph`, the part of a model file before its zip."""
    return {"graph_size": len(graph), "graph_crc32": zlib.crc32(graph)}


class Model:
    """Runs the signatures. The caller holds all state, so one lock makes it safe to share."""

    def __init__(self, path: str | os.PathLike[str], threads: int = 1) -> None:
        if not isinstance(threads, int) or threads < 1:
            raise UsageError(f"threads must be an integer from 1 up, not {threads!r}")
        self.path = Path(path)
        self.metadata = read_metadata(path)
        with self._convert_errors():
            self.language = str(self.metadata["language"])
            self.sample_rate = int(self.metadata["sample_rate"])
            self.block_size = int(self.metadata["block_size"])
            self.encode_size = int(self.metadata.get("encode_size", self.block_size))
            self._encode_signature = "encode" if "encode_size" in self.metadata else "listen"
            self.levels = {name: float(self.metadata["levels"][name]) for name in ("brief", "normal", "detailed")}
            self.sources: list[str] = list(self.metadata["sources"])
            self.initial_state = np.zeros(self.metadata["state_size"], np.float32)
            # Read rather than mapped: a mapped file that is replaced during a long listen would crash the process.
            content = self.path.read_bytes()
            self._verify_checksum(content)
            interpreter = Interpreter(model_content=content, num_threads=threads)
            interpreter.allocate_tensors()
            self.signatures = {
                name: interpreter.get_signature_runner(name) for name in interpreter.get_signature_list()
            }
            self._check_signatures()
        self._lock = threading.Lock()

    def _verify_checksum(self, content: bytes) -> None:
        """Raise ModelError for corrupt weights, which LiteRT runs without an error."""
        if "graph_crc32" not in self.metadata:  # exported by 0.2.0
            return
        if not compute_graph_checksum(content[: self.metadata["graph_size"]]).items() <= self.metadata.items():
            raise ModelError(f"{self.path}: the model is damaged (graph_crc32 does not match); copy or export it again")

    def _check_signatures(self) -> None:
        """Raise ValueError unless the graph matches the metadata. LiteRT would resize an input to fit."""
        if missing := {"listen", "describe", self._encode_signature} - self.signatures.keys():
            raise ValueError(f"there is no signature {min(missing)}")
        for signature, audio_size, output_names in (
            ("listen", self.block_size, {"state", "stream_state", "event", "span"}),
            (self._encode_signature, self.encode_size, {"state"}),
        ):
            runner = self.signatures[signature]
            input_shapes = {name: list(details["shape"]) for name, details in runner.get_input_details().items()}
            if input_shapes != {"audio": [audio_size], "state": list(self.initial_state.shape)}:
                raise ValueError(f"the inputs of {signature} do not match the sizes in the metadata")
            if missing := output_names - runner.get_output_details().keys():
                raise ValueError(f"{signature} has no output {min(missing)}")
        if not MIN_SAMPLE_RATE <= self.sample_rate <= MAX_SAMPLE_RATE:
            raise ValueError(f"sample_rate is {self.sample_rate}")

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        """Raise ModelError for corruption, some of which LiteRT detects only when it runs the affected operator."""
        try:
            yield
        except (*CORRUPTION_ERRORS, MemoryError, OverflowError) as error:
            cause = " ".join(str(error).split())
            raise ModelError(f"{self.path}: the model is damaged, or needs a newer LiteRT ({cause})") from error

    def parse_specificity(self, specificity: Specificity) -> float:
        """Return the `condition` of `describe` for `auto`, a level's name or a number of nats."""
        name = str(specificity).strip().lower()
        if name == "auto":
            return AUTO
        try:
            nats = self.levels[name] if name in self.levels else float(name)
        except ValueError:
            nats = math.nan
        if not 0 < nats <= MAX_SPECIFICITY:
            raise UsageError(
                f"specificity must be auto, {', '.join(self.levels)} or a number of nats above 0 and up to "
                f"{MAX_SPECIFICITY:g}, not {specificity!r}"
            )
        return nats

    def run_signature(self, name: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        """Return the outputs of one of `signatures`."""
        with self._lock, self._convert_errors():
            outputs: dict[str, np.ndarray] = self.signatures[name](**inputs)
        return outputs

    def listen(self, block: np.ndarray, state: np.ndarray) -> dict[str, np.ndarray]:
        """Encode a `block` of `block_size` samples. Return `state`, `stream_state`, `event` and `span`."""
        return self.run_signature("listen", audio=block, state=state)

    def encode(self, samples: np.ndarray, state: np.ndarray) -> np.ndarray:
        """Return the state of a whole clip after `encode_size` more `samples`. It is faster than `listen`."""
        return self.run_signature(self._encode_signature, audio=samples, state=state)["state"]

    def describe(self, state: np.ndarray, condition: float, start: float, end: float) -> Caption:
        """Caption the audio in `state`. `condition` is from `parse_specificity`; `start` and `end` are seconds."""
        outputs = self.run_signature("describe", state=state, specificity=np.array([condition], np.float32))
        return self.build_caption(outputs, start, end)

    def build_caption(self, outputs: dict[str, np.ndarray], start: float, end: float) -> Caption:
        """Convert the outputs of `describe`. `start` and `end` are in seconds."""
        with self._convert_errors():
            scores = outputs["sources"][: len(self.sources)]
            specificity, confidence = float(outputs["specificity"][0]), float(outputs["confidence"][0])
            if not math.isfinite(specificity + confidence + scores.sum()):
                raise ValueError("describe returned NaN or infinity")
            text = outputs["text"][: outputs["length"][0]].tobytes().decode(errors="replace")
        best_indices = np.argsort(-scores, kind="stable")[:MAX_SOURCES]
        return Caption(
            text=text,
            specificity=specificity,
            confidence=confidence,
            start=round(start, 3),
            end=round(end, 3),
            sources=tuple(
                Source(self.sources[i], float(scores[i])) for i in best_indices if scores[i] >= MIN_SOURCE_SCORE
            ),
        )


class BlockBuffer:
    """Splits mono samples, which arrive in chunks of any length, into blocks of `size` samples."""

    def __init__(self, size: int) -> None:
        self.sample_count = 0
        self._size = size
        self._remainder = np.zeros(0, np.float32)

    def feed(self, samples: np.ndarray) -> np.ndarray:
        """Return the blocks `(n, size)` that these samples complete."""
        self.sample_count += len(samples)
        buffered = np.concatenate([self._remainder, samples])
        block_end = len(buffered) - len(buffered) % self._size
        self._remainder = buffered[block_end:]
        return buffered[:block_end].reshape(-1, self._size)

    def close(self, size: int | None = None) -> np.ndarray:
        """Return the remaining samples as blocks `(n, size)`, padded with zeros. None selects the buffer's size."""
        size = size or self._size
        remainder, self._remainder = self._remainder, self._remainder[:0]
        return np.concatenate([remainder, np.zeros(-len(remainder) % size, np.float32)]).reshape(-1, size)
