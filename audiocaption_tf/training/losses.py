"""The paper's losses, with one function for each equation. Equation 1 is in `data.vocabulary`, 3 and 6 in the sampler.

Losses have one value for each caption, in nats or nats squared.
Shapes: `tokens` (captions, steps) ends in EOS and then PAD; `logits` (captions, steps, words); `information` (words,).
"""

import tensorflow as tf

from audiocaption_tf.data.vocabulary import PAD

SPECIFICITY_WEIGHT = 2e-2  # λ of Table 1
GENERATION_WEIGHT = 1e-2  # λ′ of Table 1


def compute_caption_specificity(tokens: tf.Tensor, information: tf.Tensor) -> tf.Tensor:
    """Equation 2: I_s, the sum of the information of a caption's words."""
    return _sum_over_words(tf.gather(information, tokens), tokens)


def compute_generation_loss(tokens: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Equations 4 and 5: L_gen, the cross entropy summed over a caption's words."""
    return _sum_over_words(tf.nn.sparse_softmax_cross_entropy_with_logits(tokens, logits), tokens)


def compute_expected_information(logits: tf.Tensor, information: tf.Tensor) -> tf.Tensor:
    """Equation 8: E[I_w] `(captions, steps)`, under the decoder's distribution over words."""
    return tf.tensordot(tf.nn.softmax(logits), information, axes=1)


def estimate_specificity(tokens: tf.Tensor, logits: tf.Tensor, information: tf.Tensor) -> tf.Tensor:
    """Equation 9: Î_s, a differentiable estimate of the specificity of the generated caption."""
    return _sum_over_words(compute_expected_information(logits, information), tokens)


def compute_specificity_loss(estimate: tf.Tensor, condition: tf.Tensor) -> tf.Tensor:
    """Equation 10: L_sp = (Î_s - c)²."""
    return tf.square(estimate - condition)


def compute_step_1_loss(generation_loss: tf.Tensor, specificity_loss: tf.Tensor) -> tf.Tensor:
    """Equation 7: L_SC-1 = L_gen + λ L_sp."""
    return generation_loss + SPECIFICITY_WEIGHT * specificity_loss


def compute_step_2_loss(generation_loss: tf.Tensor, specificity_loss: tf.Tensor) -> tf.Tensor:
    """Equation 11: L_SC-2 = λ′ L_gen + λ L_sp."""
    return GENERATION_WEIGHT * generation_loss + SPECIFICITY_WEIGHT * specificity_loss


def _sum_over_words(values: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.where(tokens == PAD, 0.0, values), axis=-1)
