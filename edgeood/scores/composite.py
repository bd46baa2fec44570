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
from edgeood.scores.fitting import TINY, median_and_tail
from edgeood.scores.gross_faults import DIRECTIONS, fit_limits
from edgeood.scores.parts import KNEE, POOR_IMAGE, Part
from edgeood.scores.rows import Rows
from edgeood.scores.whitening import fit_whitening, whitened_length

MEASURES = ("agreement", "confidence", "margin", "shortfall", "texture", "picture")
# After them, `emit` gives the logarithms of the picture's level and contrast, and the softmax of few classes.
MEASURED, EXPOSURE, SOFTMAX = slice(0, 6), slice(6, 8), slice(8, None)
# The weights of the parts (class, content, quality) on the measures, and in the score.
RECIPES = np.array([[1.5, 0.5, 2.0, 0.0, 0.5, 0.0], [1.5, 0.5, 1.0, 1.5, 1.0, 1.0], [0.0, 0.0, 0.0, 0.0, 0.5, 1.0]])
PART_WEIGHTS = np.array([1.0, 1.0, 0.6])
# The pictures of so many classes are too varied for their statistics to tell content. Chosen on two ImageNet models.
MANY_CLASSES = 100
RECIPES_FOR_MANY = np.array([RECIPES[0], [1.0, 0.5, 0.5, 1.5, 0.5, 0.0], RECIPES[2]])
PART_WEIGHTS_FOR_MANY = np.array([0.8, 1.0, 0.6])

# Past the knee the parts barely rise, and the classifier's least of all. The guards reach the knee at their limits, and
# go on steeply. So however odd a few calibration images are, they cannot lift the threshold over a covered lens.
PARTS = (
    replace(CLASS_PART, slope=0.002),
    replace(CONTENT_PART, slope=0.002),
    Part("quality", "its light, colour, sharpness or grain is unusual", POOR_IMAGE, 0.03),
    Part("darkness", "it is far darker than usual", POOR_IMAGE, is_guard=True),
    Part("flatness", "it has hardly any contrast", POOR_IMAGE, is_guard=True),
    Part("haze", "it has little contrast for its brightness", POOR_IMAGE, is_guard=True),
)
GUARD_SLOPE = 10.0
# The least way from a measure's median to its 95th percentile. A fine-tuned softmax is 1.0 on nearly every image.
LEAST_TAILS = np.array([0.01, 0.25, 0.0, 0.0, 0.02, 0.2])

TEXTURE_SHRINKAGE, PICTURE_SHRINKAGE = 0.3, 0.02  # the first has hundreds of dimensions, and the second a few
PICTURE_LEAST_SPREAD = 0.1  # of a logarithm, so that a little drift or noise in a steady camera is no outlier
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
    parts = PARTS

    def __init__(self, anatomy: Anatomy, chosen: CompositeParameters | None = None) -> None:
        super().__init__(anatomy, chosen)
        self._first_used = 0 if anatomy.user_chose_taps else max(0, len(self._body) - self.parameters.shortfall_taps)
        self._texture = texture_features(anatomy)
        self._picture: Sequence[Feature] = [] if anatomy.pixels is None else [picture_statistics(anatomy.pixels)]
        self._has_many = anatomy.classes >= MANY_CLASSES

    @property
    def measure_count(self) -> int:
        return EXPOSURE.stop + (0 if self._has_many else self.logits.width)

    def fit(self, rows: Rows) -> Statistics:
        statistics = super().fit(rows) | fit_whitening(rows, self._texture, "texture", TEXTURE_SHRINKAGE)
        if self._picture:
            shrinkage = PICTURE_SHRINKAGE + 2 / rows.total
            statistics |= fit_whitening(rows, self._picture, "picture", shrinkage, PICTURE_LEAST_SPREAD)
        return statistics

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
        recipes, weights = (RECIPES_FOR_MANY, PART_WEIGHTS_FOR_MANY) if self._has_many else (RECIPES, PART_WEIGHTS)
        parts, offset = fit_parts(measures[:, MEASURED], recipes)
        guards = GUARD_SLOPE * DIRECTIONS
        mixing = np.pad(linalg.block_diag(parts * weights, guards), [(0, self.measure_count - EXPOSURE.stop), (0, 0)])
        offset = np.append(offset * weights, KNEE - GUARD_SLOPE * fit_limits(measures[:, EXPOSURE]))
        if not self._has_many:  # weighed by the softmax, the offsets are one more linear term, and cost no node
            scores = (measures @ mixing + offset).max(axis=1)
            mixing[SOFTMAX, : len(weights)] = -_class_offsets(scores, measures[:, SOFTMAX])[:, None]
        return {"mixing": mixing, "offset": offset}

    def _arrangement(self) -> Array:
        """From what `emit` joins to the measures, each with its sign."""
        exposure = np.zeros((0, 2)) if self.anatomy.pixels is None else self.anatomy.pixels.level_and_contrast()
        places = [("agreement", -1), ("texture", 1), ("confidence", -1), ("margin", -1), ("margin", 1)]
        places += [("shortfall", 1), ("picture", 1)]
        matrix = np.zeros((len(places), MEASURED.stop))
        for row, (measure, sign) in enumerate(places):
            matrix[row, MEASURES.index(measure)] = sign
        return np.asarray(linalg.block_diag(matrix, exposure, np.eye(self.measure_count - EXPOSURE.stop)))


def standardised(measures: Array) -> tuple[Array, Array]:
    """Each measure's median, and the way from there to its 95th percentile."""
    median, tail = median_and_tail(measures.astype(np.float64))
    return median, np.maximum(tail, LEAST_TAILS)


def fit_parts(measures: Array, recipes: Array) -> tuple[Array, Array]:
    """The matrix and offset that turn measures into parts with a median of 0 and a 95th percentile of 1."""
    mixing = recipes.T / standardised(measures)[1][:, None]
    median, tail = median_and_tail(measures @ mixing)
    return mixing / tail, -median / tail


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
