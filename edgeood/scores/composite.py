"""The default method: whether the input is unlike its class, unlike any calibration image, or a poor picture.

benchmarks/own_models/choose_weights.py chose its weights, and docs/benchmarks.md has the left-out figures.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx_ir import Value
from scipy import linalg

from edgeood.arrays import Array
from edgeood.graph.anatomy import Anatomy
from edgeood.scores.base import Statistics
from edgeood.scores.blend import CLASS_PART, CONTENT_PART, Blend, BlendParameters
from edgeood.scores.features import Feature, ScoreBuilder, picture_statistics, texture_features
from edgeood.scores.fitting import TINY
from edgeood.scores.mixture import (
    CONTENT_SLOPE,
    FEATURE_SHRINKAGE,
    PICTURE_PARTS,
    Mixture,
    exposure_matrix,
    fit_picture,
)
from edgeood.scores.rows import Rows
from edgeood.scores.whitening import fit_whitening, whitened_length

MEASURES = ("agreement", "confidence", "margin", "shortfall", "texture", "picture")
MIXTURE = Mixture(
    recipes=np.array([[1.5, 0.5, 2.0, 0.0, 0.5, 0.0], [1.5, 0.5, 1.0, 1.5, 1.0, 1.0], [0.0, 0.0, 0.0, 0.0, 0.5, 1.0]]),
    weights=np.array([1.0, 1.0, 0.6]),  # class, content and quality
    least_tails=np.array([0.01, 0.25, 0.0, 0.0, 0.02, 0.2]),  # a fine-tuned softmax is 1.0 on nearly every image
)
SOFTMAX = slice(MIXTURE.exposure.stop, None)  # of few classes, which `emit` gives last
# The pictures of so many classes are too varied for their statistics to tell content. Chosen on two ImageNet models.
MANY_CLASSES = 100
MIXTURE_FOR_MANY = replace(
    MIXTURE,
    recipes=np.array([MIXTURE.recipes[0], [1.0, 0.5, 0.5, 1.5, 0.5, 0.0], MIXTURE.recipes[2]]),
    weights=np.array([0.8, 1.0, 0.6]),
)

CLASS_PRIOR_IMAGES, LARGEST_CLASS_OFFSET = 40, 0.3  # for evening out the classes
CLASS_QUANTILES, IMAGES_ABOVE = (0.8, 0.95), 20  # classes are compared as far up as their images allow
FEWEST_TO_EVEN_OUT = 20


@dataclass(frozen=True)
class CompositeParameters(BlendParameters):
    shortfall_taps: int = 2  # the last ones; more cost time and added little


class Composite(Blend):
    """The largest of three parts and three guards, less an offset for the predicted class. A part sums measures.

    Measures and parts are scaled to a held-out median of 0 and a 95th percentile of 1, and are higher when suspicious.
    - Agreement, confidence and shortfall are `blend`'s.
    - Margin: how far the largest logit stands above their mean. Unlike the softmax, it does not saturate.
    - Texture: the log Mahalanobis distance of three early taps' mean activations.
    - Picture: the Mahalanobis distance of the input's own level, colour, contrast and sharpness.
    """

    Parameters = CompositeParameters
    memorised = (1, 1, 1, 0, 0, 0)
    mixture = MIXTURE
    parts = (replace(CLASS_PART, slope=CONTENT_SLOPE), replace(CONTENT_PART, slope=CONTENT_SLOPE), *PICTURE_PARTS)

    def __init__(self, anatomy: Anatomy, chosen: CompositeParameters | None = None) -> None:
        super().__init__(anatomy, chosen)
        self._first_used = 0 if anatomy.user_chose_taps else max(0, len(self._body) - self.parameters.shortfall_taps)
        self._texture = texture_features(anatomy)
        self._picture: Sequence[Feature] = [] if anatomy.pixels is None else [picture_statistics(anatomy.pixels)]
        self._has_many = anatomy.classes >= MANY_CLASSES

    @property
    def measure_count(self) -> int:
        return int(SOFTMAX.start) + (0 if self._has_many else self.logits.width)

    def fit(self, rows: Rows) -> Statistics:
        texture = fit_whitening(rows, self._texture, "texture", FEATURE_SHRINKAGE)
        return super().fit(rows) | texture | fit_picture(rows, self.anatomy.pixels)

    def emit(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        logits = op.take(self.logits)
        probabilities = op.Softmax(logits, axis=1)
        agreement, confidence = self._agreement_and_confidence(op, statistics, probabilities)
        texture = whitened_length(op, self._texture, statistics, "texture")
        # One logarithm and one change of sign serve several measures, since each node costs about a microsecond.
        logs = op.Log(op.Max(op.join([agreement, texture]), np.array([self.parameters.least_agreement, TINY])))
        picture = whitened_length(op, self._picture, statistics, "picture") if self._picture else op.Mul(texture, 0.0)
        largest, mean = op.ReduceMax(logits, axes=[1]), op.ReduceMean(logits, axes=[1])
        columns = [logs, confidence, largest, mean, self._shortfall(op, statistics), picture]
        columns += [*map(op.take, self._picture), *([] if self._has_many else [probabilities])]
        return op.MatMul(op.join(columns), self._arrangement())

    def fit_combination(self, measures: Array) -> Statistics:
        statistics = (MIXTURE_FOR_MANY if self._has_many else MIXTURE).fit(measures)
        if not self._has_many:  # weighed by the softmax, the offsets are one more linear term, and cost no node
            scores = (measures @ statistics["mixing"] + statistics["offset"]).max(axis=1)
            offsets = _class_offsets(scores, measures[:, SOFTMAX])
            statistics["mixing"][SOFTMAX, : len(MIXTURE.weights)] = -offsets[:, None]
        return statistics

    def _arrangement(self) -> Array:
        """From what `emit` joins to the measures, each with its sign."""
        places = [("agreement", -1), ("texture", 1), ("confidence", -1), ("margin", -1), ("margin", 1)]
        places += [("shortfall", 1), ("picture", 1)]
        matrix = np.zeros((len(places), len(MEASURES)))
        for row, (measure, sign) in enumerate(places):
            matrix[row, MEASURES.index(measure)] = sign
        softmax = np.eye(self.measure_count - SOFTMAX.start)
        return np.asarray(linalg.block_diag(matrix, exposure_matrix(self.anatomy.pixels), softmax))


def _class_offsets(scores: Array, softmax: Array) -> Array:
    """Weights on the softmax that give how much higher each class's scores run than all classes'.

    A class is trusted by how many images it has.
    """
    scores, softmax = scores[np.isfinite(scores)], softmax[np.isfinite(scores)]
    predicted = softmax.argmax(axis=1)
    excess, usual_softmax = np.zeros(softmax.shape[1]), np.eye(softmax.shape[1])
    for each in np.flatnonzero(np.bincount(predicted) >= FEWEST_TO_EVEN_OUT):
        is_own = predicted == each
        trust = is_own.sum() / (is_own.sum() + CLASS_PRIOR_IMAGES)
        share = np.clip(1 - IMAGES_ABOVE / is_own.sum(), *CLASS_QUANTILES)
        excess[each] = trust * (np.quantile(scores[is_own], share) - np.quantile(scores, share))
        usual_softmax[each] = softmax[is_own].mean(axis=0)
    offsets = np.linalg.lstsq(usual_softmax, excess.clip(-LARGEST_CLASS_OFFSET, LARGEST_CLASS_OFFSET), rcond=None)[0]
    return np.asarray(offsets.clip(-2 * LARGEST_CLASS_OFFSET, 2 * LARGEST_CLASS_OFFSET))  # a flat softmax asks for more
