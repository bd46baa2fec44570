"""The aggregation of Dadalto et al. (2023), shared by the methods that give one number a layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeood.arrays import Array
from edgeood.graph.anatomy import Anatomy
from edgeood.scores.core.base import Score, Statistics
from edgeood.scores.core.features import pooled
from edgeood.scores.core.rows import Rows


@dataclass(frozen=True)
class Reference:
    scales: Array  # 1 / a
    weights: Array  # for which s = ⟨u, weights⟩


class TrajectoryScore(Score):
    """s = ⟨u / a, r⟩ / ‖r‖², with a the largest u on the calibration set and r the mean of u / a there."""

    def __init__(self, anatomy: Anatomy, chosen: Any = None) -> None:
        super().__init__(anatomy, chosen)
        self.taps = [pooled(tap) for tap in anatomy.taps]

    @property
    def layers(self) -> Sequence[str]:
        return [tap.name for tap in self.anatomy.taps]

    @property
    def unscaled(self) -> Reference:
        return Reference(np.ones(len(self.taps)), np.ones(len(self.taps)))

    def fit_reference(self, rows: Rows, unscaled: Statistics) -> Reference:
        """From statistics that have the `unscaled` one."""
        largest, total = np.full(len(self.taps), -np.inf), np.zeros(len(self.taps))
        for block in rows.run(lambda op: self.trajectory(op, unscaled)):
            largest = np.maximum(largest, block.max(axis=0))
            total += block.sum(axis=0, dtype=np.float64)
        scales = np.divide(1, largest, out=np.zeros_like(largest), where=largest != 0)  # a dead layer has no say
        reference = total / len(rows) * scales
        weights = scales * reference / (reference @ reference or 1)
        return Reference(scales, weights)
