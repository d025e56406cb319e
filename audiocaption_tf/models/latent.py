"""The layout of the latent of an edge encoder that has sources. It needs no TensorFlow."""

from itertools import accumulate, pairwise
from typing import NamedTuple

SLOT_COUNT = 6
# A slot describes one of the best-scoring sources, best first. `start` and `end` are fractions of the clip.
SLOT_FIELDS = ("source_index", "score", "start", "end", "log_seconds")
# The columns of one field in all the flattened slots.
SLOT_INDEX_COLUMNS, SLOT_SCORE_COLUMNS = (
    slice(SLOT_FIELDS.index(name), None, len(SLOT_FIELDS)) for name in ("source_index", "score")
)


class LatentLayout(NamedTuple):
    """The columns of each part of the latent."""

    embedding: slice  # scaled to a mean square of 1
    attributes: slice  # probabilities; the first is that of silence
    log_seconds: slice  # the duration of the clip
    slots: slice  # `(SLOT_COUNT, len(SLOT_FIELDS))`, flattened

    @classmethod
    def from_sizes(cls, embedding_units: int, attribute_count: int) -> LatentLayout:
        edges = accumulate([0, embedding_units, attribute_count, 1, SLOT_COUNT * len(SLOT_FIELDS)])
        return cls(*(slice(start, stop) for start, stop in pairwise(edges)))
