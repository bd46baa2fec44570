"""Gram deviations (Sastry and Oore, 2020), with the options and quantile bounds of the scio library."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from edgeood.arrays import Array
from edgeood.graph.anatomy import Anatomy
from edgeood.scores.core.base import AS_A_DISTANCE, Score
from edgeood.scores.core.features import Feature, ScoreBuilder
from edgeood.scores.core.fitting import TINY, mean
from edgeood.scores.core.nodes import row_of_class
from edgeood.scores.core.rows import LABEL, Rows
from edgeood.scores.gram.numbers import GramNumbers
from edgeood.scores.gram.parameters import GramParameters

FEWEST_IMAGES = 5  # for a class to have bounds of its own
MOST_IMAGES = 4096  # that one class's quantiles are taken from
UNSEEN = 4.0  # usual deviations that each layer adds for a class with no image
_VALUES_AT_ONCE = 2**20  # of a block of rows, or of the columns being sorted; it bounds memory


@dataclass(frozen=True)
class Bounds:
    unit: Array  # each number's usual size
    low: Array  # [rows, numbers]
    high: Array


@dataclass(frozen=True)
class GramStatistics:
    rows: Array  # of the bounds, for each class
    unseen: Array  # what each class adds to every layer
    bounds: tuple[Bounds, ...]  # of each layer
    expected: Array  # each layer's mean deviation


class Gram(Score):
    """Σ over layers of the deviation from the predicted class's bounds, each divided by its mean at calibration.

    Where the definition breaks down:
    - A bound of zero cannot divide, so the layer's mean number at that order does.
    - A class with fewer than 5 images takes the bounds of all images together.
    - A class with no image does too, and every layer counts four usual deviations more.
    - `diff` and `ratio` cannot see an input that is far from all classes alike, so such an input keeps its raw score.
    """

    Statistics = GramStatistics
    memorised = AS_A_DISTANCE
    Parameters = GramParameters
    default_labels = "pred"

    def __init__(self, anatomy: Anatomy, chosen: GramParameters | None = None) -> None:
        super().__init__(anatomy, chosen)
        self.numbers = [GramNumbers(tap, self.parameters) for tap in anatomy.taps]
        self._features = [
            Feature(f"gram {each.tap.tensor} {self.parameters.of_numbers}", each.groups * each.channels, each.emit)
            for each in self.numbers
        ]
        rivals = 1 if self.parameters.mode == "raw" else anatomy.classes
        values_a_row = rivals * sum(each.width for each in self._features)
        self.block = int(np.clip(_VALUES_AT_ONCE // values_a_row, 1, self.block))

    @property
    def own_features(self) -> Sequence[Feature]:
        return self._features

    @property
    def layers(self) -> Sequence[str]:
        return [tap.name for tap in self.anatomy.taps]

    def fit(self, rows: Rows) -> GramStatistics:
        seen, counts = np.unique(rows.labels, return_counts=True)
        classes = seen[counts >= FEWEST_IMAGES]
        members = [rows[rows.labels == label].sample(MOST_IMAGES) for label in classes]
        if len(classes) < self.anatomy.classes:
            members.append(rows.sample(MOST_IMAGES))
        bounds = []
        for feature, numbers in zip(self._features, self.numbers, strict=True):
            unit = _usual_size(rows.sample(MOST_IMAGES), feature, numbers)
            low, high = (np.empty((len(members), feature.width), np.float32) for _ in range(2))
            for row, each in enumerate(members):
                low[row], high[row] = self._bounds(each, feature, unit)
            bounds.append(Bounds(unit, low, high))
        unseen = np.where(np.isin(np.arange(self.anatomy.classes), seen), 0.0, UNSEEN)
        statistics = GramStatistics(row_of_class(classes, self.anatomy.classes), unseen, tuple(bounds), np.ones(0))
        return replace(statistics, expected=self._expected(rows, statistics))

    def emit(self, op: ScoreBuilder, statistics: GramStatistics) -> Value:
        own = op.ReduceSum(self.trajectory(op, statistics), axes=[1])
        if self.parameters.mode == "raw":
            return own
        per_row = op.MatMul(self._deviations(op, statistics, None), 1 / statistics.expected)
        per_class = op.Add(op.Gather(per_row, statistics.rows, axis=1), statistics.unseen * len(self.numbers))
        is_own = op.Equal(self._predicted(op), np.arange(self.anatomy.classes))
        rival = op.ReduceMin(op.Where(is_own, np.finfo(np.float32).max, per_class), axes=[1])
        relative = (
            op.Sub(own, rival) if self.parameters.mode == "diff" else op.Div(own, op.Max(rival, self.parameters.dead))
        )
        return op.Where(op.Less(own, self.parameters.far_from_every_class * len(self.numbers)), relative, own)

    def trajectory(self, op: ScoreBuilder, statistics: GramStatistics) -> Value:
        predicted = self._predicted(op)
        deviations = op.Flatten(self._deviations(op, statistics, op.Gather(statistics.rows, predicted)))
        return op.Add(op.Div(deviations, statistics.expected), op.Gather(statistics.unseen, predicted))

    def _predicted(self, op: ScoreBuilder) -> Value:
        return op.ArgMax(op.take(self.logits), axis=1)

    def _deviations(self, op: ScoreBuilder, statistics: GramStatistics, rows: Value | None) -> Value:
        """[N, 1, layers] from the given row of the bounds, or [N, rows, layers] from each."""
        layers = []
        for feature, bounds in zip(self._features, statistics.bounds, strict=True):
            root = op.Min(op.Div(op.take(feature), bounds.unit), self.parameters.ceiling)
            x = op.Unsqueeze(op.Mul(root, root), axes=[1])
            low, high = op.constant(bounds.low), op.constant(bounds.high)
            if rows is not None:
                low, high = op.Gather(low, rows), op.Gather(high, rows)
            below, above = (
                # Adding 1 to a dead bound makes it the usual number, and costs less than a Where.
                op.Div(op.Relu(gap), op.Add(bound, op.float32(op.Less(bound, self.parameters.dead))))
                for gap, bound in ((op.Sub(low, x), low), (op.Sub(x, high), high))
            )
            layers.append(op.ReduceSum(op.Add(below, above), axes=[2]))
        return op.Concat(*layers, axis=2)

    def _bounds(self, rows: Rows, feature: Feature, unit: Array) -> Array:
        """The two quantiles of G in units of its usual size, a few columns at a time."""
        step = _VALUES_AT_ONCE // (2 * len(rows))  # sorting makes a copy
        place = np.array([self.parameters.cut_off, 1 - self.parameters.cut_off]) * (len(rows) - 1)
        share = (place % 1)[:, None]
        parts = []
        for columns in (slice(first, first + step) for first in range(0, feature.width, step)):
            ordered = np.sort(rows.read(feature, columns), axis=0)
            under, over = (np.square(ordered[side(place).astype(int)] / unit[columns]) for side in (np.floor, np.ceil))
            parts.append((1 - share) * under + share * over)
        return np.hstack(parts)

    def _expected(self, rows: Rows, statistics: GramStatistics) -> Array:
        """Each layer's mean deviation, with every image measured against the class that it is labelled as."""

        def emit(op: ScoreBuilder) -> Value:
            labels = op.Cast(op.take(LABEL), to=ir.DataType.INT64)
            return op.Flatten(self._deviations(op, statistics, op.Gather(statistics.rows, labels)))

        expected = sum(block.sum(axis=0, dtype=np.float64) for block in rows.run(emit, self.block)) / len(rows)
        return np.asarray(np.where(expected > self.parameters.dead, expected, 1.0))


def _usual_size(rows: Rows, feature: Feature, numbers: GramNumbers) -> Array:
    """For each column, the root of the mean of G over all the channels at its order."""
    squares = mean(rows, lambda block: np.square(block.read(feature), dtype=np.float64))
    usual = np.sqrt(squares.reshape(numbers.groups, -1).mean(axis=1))
    return np.repeat(np.where(usual > TINY, usual, 1.0), numbers.channels)
