"""The trajectory projection of Dadalto et al., "A Functional Data Perspective and Baseline On Multi-Layer
Out-of-Distribution Detection" (2023), Algorithms 1 and 2.
"""

from dataclasses import dataclass, replace

import numpy as np
from onnx_ir import Value

from edgeood.arrays import Array
from edgeood.scores.core.features import ScoreBuilder
from edgeood.scores.core.fitting import class_means, unit
from edgeood.scores.core.nodes import ClassWeights
from edgeood.scores.core.rows import Rows, StoredGraph
from edgeood.scores.trajectories.trajectory import Reference, TrajectoryScore


@dataclass(frozen=True)
class ProjectionStatistics:
    classes: Array  # those that have an image
    prototypes: Array  # [classes, all the taps' channels]
    reference: Reference
    ceiling: Array | None = None  # of the embedding, if it is clipped


class Projection(TrajectoryScore):
    """u_l = Σ_y softmax_y ⟨z_l, m_ly⟩, with m_ly the unit-length mean of class y at tap l. The score is -s.

    It takes strong activations for familiar ones, so an input that is scaled far up looks normal.
    """

    Statistics = ProjectionStatistics

    @property
    def likeliest(self) -> int | None:
        """How many classes the sum covers, if not all."""
        return None

    def vectors(self, op: ScoreBuilder, ceiling: Array | None) -> tuple[list[Value], Value]:
        """Each tap's z, and the logits that weight the classes."""
        return [op.take(tap) for tap in self.taps], op.take(self.logits)

    def fit(self, rows: Rows) -> ProjectionStatistics:
        return self.fit_prototypes(rows, None)

    def fit_prototypes(self, rows: Rows, ceiling: Array | None) -> ProjectionStatistics:
        found = class_means(rows, StoredGraph(lambda op: op.join(self.vectors(op, ceiling)[0])))
        prototypes = np.hstack([unit(part) for part in self._per_tap(found.means)])
        statistics = ProjectionStatistics(found.classes, prototypes, self.unscaled, ceiling)
        return replace(statistics, reference=self.fit_reference(rows, statistics))

    def emit(self, op: ScoreBuilder, statistics: ProjectionStatistics) -> Value:
        """-softmax . (W z): every tap's projection, scaling and reference weight is folded into W."""
        vectors, weights = self._weighted(op, statistics)
        per_column = np.repeat(-statistics.reference.weights, [tap.width for tap in self.taps]).astype(np.float32)
        return weights.project(op.join(vectors), statistics.prototypes * per_column)

    def trajectory(self, op: ScoreBuilder, statistics: ProjectionStatistics) -> Value:
        vectors, weights = self._weighted(op, statistics)
        layers = [weights.project(*pair) for pair in zip(vectors, self._per_tap(statistics.prototypes), strict=True)]
        return op.Mul(op.join(layers), statistics.reference.scales)

    def _weighted(self, op: ScoreBuilder, statistics: ProjectionStatistics) -> tuple[list[Value], ClassWeights]:
        vectors, logits = self.vectors(op, statistics.ceiling)
        probabilities = op.Softmax(logits, axis=1)
        return vectors, ClassWeights(op, probabilities, statistics.classes, self.logits.width, self.likeliest)

    def _per_tap(self, joined: Array) -> list[Array]:
        return np.split(joined, np.cumsum([tap.width for tap in self.taps[:-1]], dtype=int), axis=1)
