"""The aggregation of Dadalto et al. (2023), shared by the methods that give one number a layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgeood.graph.anatomy import Anatomy
from edgeood.scores.base import Score, Statistics
from edgeood.scores.features import pooled
from edgeood.scores.rows import Rows


class TrajectoryScore(Score):
    """s = ⟨u / a, r⟩ / ‖r‖², with a the largest u on the calibration set and r the mean of u / a there."""

    def __init__(self, anatomy: Anatomy, chosen: Any = None) -> None:
        super().__init__(anatomy, chosen)
        self.taps = [pooled(tap) for tap in anatomy.taps]

    @property
    def layers(self) -> Sequence[str]:
        return [tap.name for tap in self.anatomy.taps]

    def with_reference(self, rows: Rows, statistics: Statistics) -> Statistics:
        """Add `scales`, which makes `trajectory` u / a, and `weights`, for which s = ⟨u, weights⟩."""
        unscaled = {**statistics, "scales": np.ones(len(self.taps))}
        largest, total = np.full(len(self.taps), -np.inf), np.zeros(len(self.taps))
        for block in rows.run(lambda op: self.trajectory(op, unscaled)):
            largest = np.maximum(largest, block.max(axis=0))
            total += block.sum(axis=0, dtype=np.float64)
        scales = np.divide(1, largest, out=np.zeros_like(largest), where=largest != 0)  # a dead layer has no say
        reference = total / len(rows) * scales
        weights = scales * reference / (reference @ reference or 1)
        return {**statistics, "scales": scales, "weights": weights}
