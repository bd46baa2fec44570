"""How many faulty versions of the user's own images a threshold catches. No fit has seen them."""

from collections.abc import Mapping, Sequence

import numpy as np

from edgeood.calibration.samples import Site
from edgeood.errors import EdgeoodError
from edgeood.progress import log
from edgeood.scores import DEFAULT_METHOD
from edgeood.scores.stored import StoredScore

GROSS = ("covered", "blank")  # dark frames may be normal, for a camera that works at night
LEAST_CAUGHT = 0.75


def self_test(score: StoredScore, sites: Sequence[Site], threshold: float, method: str) -> dict[str, float]:
    """The share of each fault that is caught, averaged over the sites. Every site must pass alone."""
    by_site = [
        {fault: float(np.mean(score.of_rows(each.rows) > threshold)) for fault, each in site.faults.items()}
        for site in sites
    ]
    _require_gross_faults_caught({fault: min(each[fault] for each in by_site) for fault in by_site[0]}, method)
    return {fault: float(np.mean([each[fault] for each in by_site])) for fault in by_site[0]}


def _require_gross_faults_caught(caught: Mapping[str, float], method: str) -> None:
    """Other methods are taken as their papers define them, so they only get a warning."""
    missed = [f"{1 - caught[fault]:.0%} of {fault}" for fault in GROSS if caught.get(fault, 1) < LEAST_CAUGHT]
    if missed and method == DEFAULT_METHOD:
        raise EdgeoodError(
            f"This detector would accept {' and '.join(missed)} frames, so nothing was written.\n"
            "The normal images probably hold such frames: remove them. Else check --mean and --std, or a --threshold."
        )
    if missed:
        log.warning("%s accepts %s frames. The default method is made to catch them.", method, " and ".join(missed))
