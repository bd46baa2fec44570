"""The parts of a score. The largest is the score, and says why an input was flagged."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx_ir import Value

from edgeood.graph.builder import Builder
from edgeood.names import REASONS

KNEE = 1.5
UNLIKE_CLASS, UNFAMILIAR, POOR_IMAGE, LIKE_REJECTED, NOT_FINITE = range(1, len(REASONS))


@dataclass(frozen=True)
class Part:
    name: str
    meaning: str  # of a high value
    reason: int
    slope: float = 1.0  # with which it counts past the knee
    is_guard: bool = False  # then no site may loosen it

    def needed_for(self, score: float) -> float:
        """The value at which it gives that score."""
        return max(score, KNEE + (score - KNEE) / self.slope)


def largest_part(op: Builder, values: Value, parts: Sequence[Part]) -> Value:
    slopes = np.array([each.slope for each in parts])
    if (slopes != 1).any():
        values = op.Min(values, op.Gemm(values, np.diag(slopes), KNEE * (1 - slopes)))
    return values if len(parts) == 1 else op.ReduceMax(values, axes=[1])
