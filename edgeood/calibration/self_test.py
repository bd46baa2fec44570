"""How many faulty versions of the user's own images a threshold catches. No fit has seen them."""

from collections.abc import Mapping

import numpy as np

from edgeood.arrays import Array
from edgeood.errors import EdgeoodError
from edgeood.progress import log
from edgeood.scores import DEFAULT_METHOD

GROSS = ("covered", "blank")  # dark frames may be normal, for a camera that works at night
LEAST_CAUGHT = 0.75


def shares_caught(scores: Mapping[str, Array], threshold: float) -> dict[str, float]:
    return {fault: float(np.mean(each > threshold)) for fault, each in scores.items()}


def require_gross_faults_caught(caught: Mapping[str, float], method: str) -> None:
    """Other methods are taken as their papers define them, so they only get a warning."""
    missed = [f"{1 - caught[fault]:.0%} of {fault}" for fault in GROSS if caught.get(fault, 1) < LEAST_CAUGHT]
    if missed and method == DEFAULT_METHOD:
        raise EdgeoodError(
            f"This detector would accept {' and '.join(missed)} frames, so nothing was written.\n"
            "The calibration images probably hold such frames: remove them. Else check --mean and --std."
        )
    if missed:
        log.warning("%s accepts %s frames. The default method is made to catch them.", method, " and ".join(missed))
