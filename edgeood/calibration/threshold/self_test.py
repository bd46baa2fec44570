"""How many faulty versions of the user's own images, and of made-up pictures, a threshold catches. No fit saw them."""

from collections.abc import Mapping

import numpy as np

from edgeood.arrays import Array
from edgeood.calibration.held_out.samples import Sample, Samples
from edgeood.errors import EdgeoodError
from edgeood.progress import log
from edgeood.scores import DEFAULT_METHOD
from edgeood.scores.verdict.stored import StoredScore

UNRELATED = "unrelated"
GROSS = ("covered", "blank")  # dark frames may be normal, for a camera that works at night
LEAST_CAUGHT = 0.75


def evidence(samples: Samples) -> dict[str, list[Sample]]:
    """By kind, with an entry for each condition that has any."""
    found: dict[str, list[Sample]] = {}
    for condition in samples.conditions:
        for fault, copies in condition.faulty.items():
            found.setdefault(fault, []).append(copies)
    return found | ({UNRELATED: [samples.unrelated]} if samples.unrelated else {})


def self_test(score: StoredScore, samples: Samples, threshold: float) -> dict[str, Array]:
    """For each kind, the share that is caught in each condition."""
    return {
        kind: np.array([np.mean(score.of_rows(each.rows) > threshold) for each in copies])
        for kind, copies in evidence(samples).items()
    }


def require_gross_faults_caught(caught: Mapping[str, Array], method: str) -> None:
    """In every condition. Other methods are taken as their papers define them, so they only get a warning."""
    least = {fault: caught[fault].min() for fault in GROSS if fault in caught}
    missed = [f"{1 - share:.0%} of {fault}" for fault, share in least.items() if share < LEAST_CAUGHT]
    if missed and method == DEFAULT_METHOD:
        raise EdgeoodError(
            f"This detector would accept {' and '.join(missed)} frames, so nothing was written.\n"
            "The normal images probably hold such frames: remove them. Else check --mean and --std, or a --threshold."
        )
    if missed:
        log.warning("%s accepts %s frames. The default method is made to catch them.", method, " and ".join(missed))
