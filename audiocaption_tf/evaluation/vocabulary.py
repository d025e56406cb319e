"""The vocabulary of an exported model."""

import csv
import io
import zipfile

from audiocaption_tf.data.vocabulary import Vocabulary
from audiocaption_tf.errors import ModelError
from audiocaption_tf.runtime.model import Model


def read_vocabulary(model: Model) -> Vocabulary:
    """Read the model file's `vocabulary.csv`, which gives reference captions a specificity on the model's scale."""
    try:
        with zipfile.ZipFile(model.path) as archive:
            rows = list(csv.DictReader(io.StringIO(archive.read("vocabulary.csv").decode())))
        return Vocabulary(tuple(row["word"] for row in rows), tuple(float(row["information"]) for row in rows))
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise ModelError(f"{model.path}: its vocabulary.csv is missing or damaged") from error
