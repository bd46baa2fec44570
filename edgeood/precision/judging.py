"""How close a reduced graph stays to float32."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgeood.arrays import Array
from edgeood.graph.core.probe import Probe
from edgeood.precision.comparison import Comparison

_BATCH = 8


@dataclass(frozen=True)
class Verdict:
    comparison: Comparison
    agreement: float
    divergence: float
    images: int  # fewer than all only if the divergence is unacceptable whatever the others show

    @property
    def is_acceptable(self) -> bool:
        return self.agreement >= self.comparison.least_agreement and self.divergence <= self.comparison.most

    @property
    def is_good(self) -> bool:
        return self.is_acceptable and self.divergence <= self.comparison.good

    @property
    def badness(self) -> tuple[bool, float]:
        return not self.is_acceptable, self.divergence

    def __str__(self) -> str:
        return (
            f"agrees with float32 on {self.agreement:.0%} of {self.images} images, "
            f"with a {self.comparison.measure} of {self.divergence:.2g}"
        )


class Judge:
    """Compares graphs with a float32 network on the same images."""

    def __init__(self, model: ir.Model, samples: Array, comparison: Comparison) -> None:
        self._comparison = comparison
        self._batches = [samples[first : first + _BATCH] for first in range(0, len(samples), _BATCH)]
        self._exact = list(map(Probe(model, comparison.tensors, optimise=True), self._batches))
        self._hopeless = comparison.most * len(samples)  # as a sum of divergences

    def __call__(self, model: ir.Model) -> Verdict:
        probe = Probe(model, self._comparison.tensors, optimise=True)
        moved: list[float] = []
        same: list[bool] = []
        for exact, found in zip(self._exact, map(probe, self._batches), strict=True):
            moved += self._comparison.divergences(exact, found).tolist()
            same += self._comparison.agreements(exact, found).tolist()
            if sum(moved) > self._hopeless:
                break
        return Verdict(self._comparison, float(np.mean(same)), float(np.mean(moved)), len(moved))
