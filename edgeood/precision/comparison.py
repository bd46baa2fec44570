"""Which of a network's values reduced precision must keep, and how their changes are measured."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import special

from edgeood.arrays import Array
from edgeood.graph.head import class_logits
from edgeood.names import LOGITS

Outputs = Mapping[str, Array]


class Comparison:
    """Compares a classifier's logits. The search knows a network's outputs through this class alone."""

    tensors: Sequence[str] = (LOGITS,)
    measure = "softmax divergence"
    good, most = 0.01, 0.02  # mean divergences: what to stop at, and what to settle for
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
