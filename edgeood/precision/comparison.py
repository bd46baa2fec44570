"""Which of a network's values reduced precision must keep, and how their changes are measured."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import special

from edgeood.arrays import Array
from edgeood.graph.analyse.head import class_logits
from edgeood.graph.analyse.selection import last_layers
from edgeood.graph.core.builder import name_of
from edgeood.graph.normalise.network import Network
from edgeood.names import LOGITS

Outputs = Mapping[str, Array]


class Comparison:
    """Compares a classifier's logits. The search knows a network's outputs through this class alone."""

    tensors: Sequence[str] = (LOGITS,)
    measure = "softmax divergence"
    good, most = 0.01, 0.02  # mean divergences: what to stop at, and what to accept
    least_agreement = 0.85  # near ties flip even where the softmax barely moves

    def divergences(self, exact: Outputs, approximate: Outputs) -> Array:
        """For each image, the KL divergence of the softmaxes. The search needs it to be neither negative nor NaN."""
        p, q = (special.log_softmax(class_logits(each[LOGITS]), axis=1) for each in (exact, approximate))
        found = np.sum(np.exp(p) * (p - q), axis=1)
        return np.where(np.isnan(found), np.inf, found)

    def agreements(self, exact: Outputs, approximate: Outputs) -> Array:
        """For each image, whether the top class is the same."""
        first, second = (class_logits(each[LOGITS]).argmax(axis=1) for each in (exact, approximate))
        return np.asarray((first == second) & np.isfinite(approximate[LOGITS]).all(axis=1))


class NoiseComparison(Comparison):
    """For a network without logits: the power of what rounding adds to its last values, against their variance."""

    measure = "noise-to-signal ratio"
    least_agreement = 0.0

    def __init__(self, network: Network) -> None:
        # Decoded boxes hold large coordinates, beside which an error in a score would not show.
        layers = [name_of(node.outputs[0]) for node in last_layers(network.model.graph)]
        self.tensors = [name for name in layers if name in network.probe_values] or list(network.probe_values)

    def divergences(self, exact: Outputs, approximate: Outputs) -> Array:
        """For each image, that of the tensor that suffers most."""
        ratios = []
        for name in self.tensors:
            signal, found = (
                each[name].reshape(len(exact[name]), -1).astype(np.float64) for each in (exact, approximate)
            )
            spread = signal.var(axis=1) if signal.shape[1] > 1 else np.square(signal[:, 0])
            ratios.append(np.square(found - signal).mean(axis=1) / np.maximum(spread, 1e-30))
        return np.asarray(np.nan_to_num(np.max(ratios, axis=0), nan=np.inf, posinf=np.inf))

    def agreements(self, exact: Outputs, approximate: Outputs) -> Array:
        return np.asarray(self.divergences(exact, approximate) <= self.most)
