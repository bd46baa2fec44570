"""The doubt above which a label is refused: for a share of the right answers, or for a bound on the wrong ones."""

import math

import numpy as np
from scipy import special

from edgeood.arrays import Array
from edgeood.calibration.doubt.fit import DoubtFit
from edgeood.errors import EdgeoodError
from edgeood.names import WORST_SCORE
from edgeood.runtime.description import Refusal

CONFIDENCE = 0.95
_NO_LIMIT = WORST_SCORE / 2  # what is not finite still lies above it


def choose_refusal(fit: DoubtFit, false_alarm_rate: float, rate: float | None, max_error: float | None) -> Refusal:
    """A flagged input is refused too, and counts toward the rate. With neither goal, that is twice the false alarms."""
    judged = fit.judged
    doubts = np.where(judged.rarity <= false_alarm_rate, np.inf, fit.held_out)
    of_right = np.sort(doubts[judged.is_right])[::-1]
    if max_error is not None:
        is_evidence = judged.is_labelled & judged.is_unseen
        threshold = threshold_for_error(doubts[is_evidence], ~judged.is_right[is_evidence], max_error)
    else:
        if rate is not None and rate < false_alarm_rate:
            raise EdgeoodError(
                f"A flagged image is never accepted, so --refusal-rate {rate:g} cannot be under the false-alarm rate "
                f"of {false_alarm_rate:g}.\nRaise it, or lower --false-alarm-rate."
            )
        rate = min(2 * false_alarm_rate, (1 + false_alarm_rate) / 2) if rate is None else rate
        # Of n such doubts, a fresh one exceeds the m-th largest with probability m / (n + 1).
        rank = max(math.floor(rate * (len(of_right) + 1) + 1e-9), 1)
        threshold = min(float(of_right[rank - 1]), _NO_LIMIT) if len(of_right) else _NO_LIMIT
    threshold = float(np.float32(threshold))
    expected = (np.sum(of_right.astype(np.float32) > threshold) + 1) / (len(of_right) + 1)
    return Refusal(rate, max_error, threshold, float(expected), fit.labelled)


def threshold_for_error(doubts: Array, is_wrong: Array, max_error: float) -> float:
    """Selection with guaranteed risk (Geifman and El-Yaniv, 2017, Algorithm 1).

    A binary search over the doubts tests ⌈log2 n⌉ thresholds, each by an exact binomial bound with that share of the
    chance of failure. The highest that passes is taken.
    """
    order = np.argsort(doubts, kind="stable")[: np.isfinite(doubts).sum()]
    doubts, wrong = doubts[order], np.cumsum(is_wrong[order])
    if len(doubts) < (needed := images_for_error(max_error)):
        raise EdgeoodError(
            f"--max-error {max_error:g} takes at least {needed} labelled images that the model was not trained on, and "
            f"more as the model errs. There are {len(doubts)}.\nGive class folders in val/ beside train/, or with "
            "--unseen, or to `edgeood update --data`."
        )
    low, high, steps = 0, len(doubts), math.ceil(math.log2(len(doubts) + 1))
    passed, least = None, 1.0
    while low < high:
        tried = (low + high + 1) // 2
        accepted = int(np.searchsorted(doubts, doubts[tried - 1], side="right"))
        errors = wrong[accepted - 1]
        bound = (
            special.betaincinv(errors + 1, accepted - errors, 1 - (1 - CONFIDENCE) / steps) if errors < accepted else 1
        )
        least = min(least, bound)
        if bound <= max_error:
            passed = float(doubts[tried - 1])
        # A bound may also fail for want of images. If the errors are few enough, more images are the way.
        low, high = (tried, high) if bound <= max_error or (passed is None and not errors) else (low, tried - 1)
    if passed is None:
        raise EdgeoodError(
            f"No threshold keeps the errors under {100 * max_error:g}% with 95% confidence. These {len(doubts)} "
            f"labelled images vouch for {least:.1%} at best.\n"
            "Raise --max-error, add labelled images, or give a --second-opinion."
        )
    return passed


def images_for_error(max_error: float) -> int:
    """The fewest that can pass, if none of them is wrong."""
    count = 2
    while count < (
        needed := math.ceil(math.log((1 - CONFIDENCE) / math.ceil(math.log2(count + 1))) / math.log1p(-max_error))
    ):
        count = needed
    return count
