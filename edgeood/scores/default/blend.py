"""Whether the input looks like its class, and whether it stirs the network as usual.

Its constants were chosen on the models that docs/benchmarks.md lists as used for tuning.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx_ir import Value

from edgeood.arrays import Array
from edgeood.graph.anatomy import Anatomy
from edgeood.graph.core.builder import Builder
from edgeood.scores.core.base import Score
from edgeood.scores.core.features import ScoreBuilder, pooled
from edgeood.scores.core.fitting import TINY, class_means, mean_and_spread, median_and_tail, normalised, raw, unit
from edgeood.scores.core.gaussians import Gaussians, fit_gaussians
from edgeood.scores.core.nodes import ClassWeights, length, unit_length
from edgeood.scores.core.parameters import Parameters
from edgeood.scores.core.parts import UNFAMILIAR, UNLIKE_CLASS, Part
from edgeood.scores.core.rows import Rows
from edgeood.scores.default.novelty import Novelty

PRIOR_IMAGES = 8  # how many images the classifier's own weights count for in a prototype
FULL_SUPPORT = 4  # images from which a class is trusted in full
TOKEN_SHRINKAGE = 0.3  # tuned; a token has more dimensions than most data sets can fill

# Rows are agreement, confidence, shortfall and distance, each standardised. The score is the largest column.
MIXTURES = np.array([[1.0, 1.0, 0.0], [0.0, 1.0, 0.0], [0.0, 1.5, 0.0], [0.0, 0.0, 1.0]])
MIXTURE_WEIGHTS = np.array([0.8, 1.0, 0.5])
SUSPICIOUS_WHEN = np.array([-1.0, -1.0, 1.0, 1.0])  # low, low, high, high
CLASS_PART = Part("class", "it is unlike the images of the class that it was taken for", UNLIKE_CLASS)
CONTENT_PART = Part("content", "it is unlike the images of any class", UNFAMILIAR)


@dataclass(frozen=True)
class BlendParameters(Parameters):
    least_agreement: float = 1e-4  # keeps its logarithm finite
    level: float = 0.5  # standard deviations above its mean, below which a channel falls short
    likeliest: int = 16  # classes that the agreement covers; the rest of a softmax weighs next to nothing


@dataclass(frozen=True)
class Level:
    mean: Array
    spread: Array


@dataclass(frozen=True)
class Token:
    spread: Array
    gaussian: Gaussians


@dataclass(frozen=True)
class BlendStatistics:
    support: Array  # of each class
    prototypes: Array  # of those with any, times it
    levels: tuple[Level, ...]  # of each hidden tap
    token: Token | None = None
    mixing: Array | None = None  # from the measures to the parts
    offset: Array | None = None
    novelty: Novelty | None = None  # of a second opinion, which `composite` adds


class Blend(Score):
    """max(-0.8 A, -A - C + 1.5 S, D / 2), with measures and sum scaled to a held-out median of 0 and a 95% point of 1.

    - Agreement A = log Σ_y softmax_y support_y cos(embedding, prototype_y) finds near classes. Without the logarithm,
      all inputs of classes that have no image would tie at zero.
    - Confidence C is the softmax of the predicted class, times its support.
    - Shortfall S, the root mean square by which the later taps' pooled channels stay below their usual level, finds
      textures and scenes, which lack the parts that objects have. A class token is signed and so cannot fall short:
      there S is the log Mahalanobis distance of the middle block's token.
    - Distance D, the same in both directions, finds inputs that are scaled far up.
    """

    Statistics = BlendStatistics
    Parameters = BlendParameters
    memorised: tuple[float, ...] = (-1, -1, 0, 0)
    parts: tuple[Part, ...] = (
        CLASS_PART,
        CONTENT_PART,
        Part("scale", "the network responds far too much or too little", UNFAMILIAR),
    )

    def __init__(self, anatomy: Anatomy, chosen: BlendParameters | None = None) -> None:
        super().__init__(anatomy, chosen)
        self._body = anatomy.body
        # Early taps are the dearest to pool, and they added more noise than evidence.
        self._first_used = 0 if anatomy.user_chose_taps else len(self._body) // 2
        middle = self._body[(len(self._body) - 1) // 2]
        self._token = None if middle.token is None else pooled(middle)

    @property
    def layers(self) -> Sequence[str]:
        return [tap.name for tap in (*self._body, self.anatomy.embedding, self.anatomy.taps[-1])]

    def fit(self, rows: Rows) -> BlendStatistics:
        levels, token = tuple(Level(*mean_and_spread(rows, raw(pooled(tap)))) for tap in self._body), None
        if self._token is not None:
            read = normalised(self._token)
            _, spread = mean_and_spread(rows, read)
            found = fit_gaussians(
                rows, lambda block: read(block) / spread, by_class=False, least_shrinkage=TOKEN_SHRINKAGE
            )
            token = Token(spread, found)
        return BlendStatistics(*self._fit_prototypes(rows), levels, token)

    def emit(self, op: ScoreBuilder, statistics: BlendStatistics) -> Value:
        gaps = self._gaps(op, statistics, range(self._first_used, len(self._body)))
        shortfall = self._shortfall(op, statistics, gaps)
        agreement, confidence = self._agreement_and_confidence(op, statistics)
        log_agreement = op.Log(op.Max(agreement, self.parameters.least_agreement))
        return op.join([log_agreement, confidence, shortfall, op.ReduceL2(gaps, axes=[1])])

    def with_combination(self, statistics: BlendStatistics, measures: Array) -> BlendStatistics:
        suspicion = measures.astype(np.float64) * SUSPICIOUS_WHEN
        mixing = SUSPICIOUS_WHEN[:, None] / median_and_tail(suspicion)[1][:, None] * MIXTURES
        median, tail = median_and_tail(measures @ mixing)
        return replace(statistics, mixing=mixing * MIXTURE_WEIGHTS / tail, offset=-median * MIXTURE_WEIGHTS / tail)

    def emit_parts(self, op: Builder, measures: Value, statistics: BlendStatistics) -> Value:
        return op.Gemm(measures, statistics.mixing, statistics.offset)

    def trajectory(self, op: ScoreBuilder, statistics: BlendStatistics) -> Value:
        """The shortfall at each hidden tap, then the agreement before its logarithm, and the confidence."""
        gaps = (self._gaps(op, statistics, [index]) for index in range(len(self._body)))
        shortfalls = [op.ReduceL2(op.Relu(each), axes=[1]) for each in gaps]
        return op.join([*shortfalls, *self._agreement_and_confidence(op, statistics)])

    def _shortfall(self, op: ScoreBuilder, statistics: BlendStatistics, gaps: Value | None = None) -> Value:
        if self._token is not None and statistics.token is not None:
            token = op.Div(unit_length(op, op.take(self._token)), statistics.token.spread)
            return op.Log(op.Max(statistics.token.gaussian.nearest_squared(op, token), TINY))
        gaps = gaps or self._gaps(op, statistics, range(self._first_used, len(self._body)))
        return op.ReduceL2(op.Relu(gaps), axes=[1])

    def _fit_prototypes(self, rows: Rows) -> tuple[Array, Array]:
        found = class_means(rows, normalised(self.embedding))
        counts = np.zeros(self.logits.width)
        counts[found.classes] = found.counts
        support = _support(counts)
        classes = np.flatnonzero(support)
        prior = np.tile((found.counts @ found.means / len(rows)).astype(np.float32), (len(classes), 1))
        if (head := self.anatomy.head) is not None:
            prior += 0.5 * unit(head.weights.T[classes] - head.weights.mean(axis=1))
        prototypes = (PRIOR_IMAGES if head else 1) * unit(prior)
        prototypes[np.searchsorted(classes, found.classes)] += found.means * found.counts[:, None]
        return support, unit(prototypes) * support[classes, None].astype(np.float32)

    def _agreement_and_confidence(self, op: ScoreBuilder, statistics: BlendStatistics) -> list[Value]:
        embedding, support = op.take(self.embedding), statistics.support
        probabilities = op.Softmax(op.take(self.logits), axis=1)
        weights = ClassWeights(op, probabilities, np.flatnonzero(support), len(support), self.parameters.likeliest)
        agreement = op.Div(weights.project(embedding, statistics.prototypes), length(op, embedding))
        if support.min() == 1:
            return [agreement, op.ReduceMax(probabilities, axes=[1])]
        largest, predicted = weights.likeliest or op.top(probabilities, 1)
        return [agreement, op.Slice(op.Mul(largest, op.Gather(support, predicted)), [0], [1], [1])]

    def _gaps(self, op: ScoreBuilder, statistics: BlendStatistics, indices: Sequence[int]) -> Value:
        """How far each channel is below its level, weighted so that the squares add up to a mean over taps."""
        widths = [self._body[index].channels for index in indices]
        weight = np.repeat([1 / np.sqrt(width * len(widths)) for width in widths], widths)
        means, spreads = np.hstack(
            [(statistics.levels[index].mean, statistics.levels[index].spread) for index in indices]
        )
        joined = op.take_joined([pooled(self._body[index]) for index in indices])
        return op.Mul(op.Sub(means + self.parameters.level * spreads, joined), weight / spreads)


def _support(counts: Array) -> Array:
    """0 to 1 for each class. One that holds a few mispredicted images among large classes gets little.

    A class with no image gets Good and Turing's estimate of its count: nothing, unless many have a single image.
    """
    unseen = min(1.0, np.sum(counts == 1) / max(1, int(np.sum(counts == 0))))
    typical = counts @ counts / counts.sum()
    return np.asarray(np.minimum(1, np.where(counts > 0, counts, unseen) / np.clip(typical / 4, 1, FULL_SUPPORT)))
