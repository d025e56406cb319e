"""`run.json`: everything about a run except its weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from audiocaption_tf.data.vocabulary import Vocabulary
from audiocaption_tf.errors import ModelError
from audiocaption_tf.files import write_atomically
from audiocaption_tf.runs.migrations import migrate_config
from audiocaption_tf.runtime.model import BUNDLED_DIRECTORY

FORMAT = "audiocaption-tf run"
FORMAT_VERSION = 4


class _Header(msgspec.Struct):
    format: str
    format_version: int


class _MetadataFile(_Header, forbid_unknown_fields=True):
    language: str
    levels: dict[str, float]
    data: list[str]
    calibrated: bool
    config: dict[str, Any]
    vocabulary: dict[str, float]  # the information of each word in nats, in the order of the ids


@dataclass(frozen=True)
class RunMetadata:
    """The fields of a `Run`, with its config as a dict. `format_version` is that of the file that was read."""

    language: str
    levels: dict[str, float]
    data: list[str]
    calibrated: bool
    config: dict[str, Any]
    vocabulary: Vocabulary
    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, path: Path) -> RunMetadata:
        """Read a file of any version up to `FORMAT_VERSION`. Raises `ModelError` for anything else."""
        try:
            content = path.read_bytes()
            header = msgspec.json.decode(content, type=_Header)
            if header.format != FORMAT:
                raise ValueError(f"format is {header.format!r}")
            if (version := header.format_version) > FORMAT_VERSION:
                raise ModelError(
                    f"{path} has format version {version}, newer than this release reads; upgrade audiocaption-tf"
                )
            stored = msgspec.json.decode(content, type=_MetadataFile)
            vocabulary = Vocabulary(tuple(stored.vocabulary), tuple(stored.vocabulary.values()))
        except ValueError as error:
            raise ModelError(f"{path} is damaged, or does not describe an audiocaption-tf run: {error}") from error
        config = migrate_config(stored.config, version)
        return cls(stored.language, stored.levels, stored.data, stored.calibrated, config, vocabulary, version)

    @classmethod
    def read_bundled(cls, language: str, directory: Path = BUNDLED_DIRECTORY) -> RunMetadata:
        """Read the metadata of the bundled model for `language`."""
        if not (path := directory / f"run_{language}.json").is_file():
            raise ModelError(f"there is no bundled model for {language!r} to start from; train with --from-scratch")
        return cls.read(path)

    def write(self, path: Path) -> None:
        """Replace `path` atomically, in the current format."""
        words = dict(zip(self.vocabulary.words, map(float, self.vocabulary.information), strict=True))
        stored = _MetadataFile(
            FORMAT, FORMAT_VERSION, self.language, self.levels, self.data, self.calibrated, self.config, words
        )
        with write_atomically(path) as partial_path:
            partial_path.write_bytes(msgspec.json.format(msgspec.json.encode(stored, enc_hook=float), indent=1) + b"\n")
