"""The trajectory projection of Dadalto et al., "A Functional Data Perspective and Baseline On Multi-Layer
Out-of-Distribution Detection" (2023), Algorithms 1 and 2.
"""

import numpy as np
from onnx_ir import Value

from edgeood.arrays import Array
from edgeood.scores.base import Statistics
from edgeood.scores.features import ScoreBuilder
from edgeood.scores.fitting import class_means, unit
from edgeood.scores.nodes import ClassWeights
from edgeood.scores.rows import Rows, StoredGraph
from edgeood.scores.trajectory import TrajectoryScore


class Projection(TrajectoryScore):
    """u_l = Σ_y softmax_y ⟨z_l, m_ly⟩, with m_ly the unit-length mean of class y at tap l. The score is -s.

    It takes strong activations for familiar ones, so an input that is scaled far up looks normal.
    """

    @property
    def likeliest(self) -> int | None:
        """How many classes the sum covers, if not all."""
        return None

    def vectors(self, op: ScoreBuilder, statistics: Statistics) -> tuple[list[Value], Value]:
        """Each tap's z, and the logits that weight the classes."""
        return [op.take(tap) for tap in self.taps], op.take(self.logits)

    def fit(self, rows: Rows) -> Statistics:
        return self.fit_prototypes(rows, {})

    def fit_prototypes(self, rows: Rows, statistics: Statistics) -> Statistics:
        found = class_means(rows, StoredGraph(lambda op: op.join(self.vectors(op, statistics)[0])))
        prototypes = np.hstack([unit(part) for part in self._per_tap(found.means)])
        return self.with_reference(rows, {**statistics, "classes": found.classes, "prototypes": prototypes})

    def emit(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        """-softmax . (W z): every tap's projection, scaling and reference weight is folded into W."""
        vectors, weights = self._weighted(op, statistics)
        per_column = np.repeat(-statistics["weights"], [tap.width for tap in self.taps]).astype(np.float32)
        return weights.project(op.join(vectors), statistics["prototypes"] * per_column)

    def trajectory(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        vectors, weights = self._weighted(op, statistics)
        layers = [weights.project(*pair) for pair in zip(vectors, self._per_tap(statistics["prototypes"]), strict=True)]
        return op.Mul(op.join(layers), statistics["scales"])

    def _weighted(self, op: ScoreBuilder, statistics: Statistics) -> tuple[list[Value], ClassWeights]:
        vectors, logits = self.vectors(op, statistics)
        probabilities = op.Softmax(logits, axis=1)
        return vectors, ClassWeights(op, probabilities, statistics["classes"], self.logits.width, self.likeliest)

    def _per_tap(self, joined: Array) -> list[Array]:
        return np.split(joined, np.cumsum([tap.width for tap in self.taps[:-1]], dtype=int), axis=1)
