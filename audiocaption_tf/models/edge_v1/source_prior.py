"""Two clip-level priors that adjust each source's logit. Each is a log ratio, so 0 is neutral."""

from keras import KerasTensor, layers, ops

from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.streaming_state import StateRegistry

TAG_EXPONENT = 0.7  # compresses the tag scores, so that quiet sounds contribute
TAG_NORM_FLOOR = 0.05
MIN_TAG_PRIOR = 0.15
NEUTRAL_PROBABILITY = 0.1  # of being the main source
MIN_EMBEDDING_PRIOR = 0.05


def accumulate_tags(
    steps: KerasTensor, step_mask: KerasTensor, config: ModelConfig, registry: StateRegistry
) -> KerasTensor:
    """Return the running sum `(batch, tag_count)` of each step's scores for the teacher's classes."""
    scores = layers.Dense(config.tag_count, "sigmoid", name="tag_scores")(steps)
    return registry.accumulate_sum("tags", ops.sum(scores * step_mask, axis=1))


def compute_tag_prior(mean_scores: KerasTensor, config: ModelConfig) -> KerasTensor:
    """Map mean tag scores `(batch, tag_count)`, by a soft assignment to clusters, to a prior `(batch, sources)`."""
    scores = ops.power(mean_scores + 1e-6, TAG_EXPONENT)
    scores *= ops.rsqrt(ops.sum(ops.square(scores), axis=-1, keepdims=True) + TAG_NORM_FLOOR**2)
    clusters = layers.Dense(config.tag_cluster_count, "softmax", name="tag_clusters")(scores)
    return ops.log(
        layers.Dense(len(config.sources), "relu", use_bias=False, name="tag_prior")(clusters) + MIN_TAG_PRIOR
    )


def compute_embedding_prior(embedding: KerasTensor, config: ModelConfig) -> KerasTensor:
    """Return a prior `(batch, sources)` from a classifier of the main source, whose last class is no source."""
    probabilities = layers.Dense(len(config.sources) + 1, "softmax", name="embedding_prior")(embedding)
    return ops.log(probabilities[:, :-1] / NEUTRAL_PROBABILITY + MIN_EMBEDDING_PRIOR)
