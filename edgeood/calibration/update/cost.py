"""What new normal images cost in detection, on evidence that they have no say in."""

from dataclasses import replace

import numpy as np

from edgeood.calibration.artifact.format import Calibration
from edgeood.calibration.augmentation.alterations import MISTED
from edgeood.calibration.held_out.samples import Samples
from edgeood.calibration.threshold.self_test import evidence
from edgeood.calibration.update.additions import Added
from edgeood.errors import EdgeoodError, some_of
from edgeood.scores.core.base import Score
from edgeood.scores.core.features import picture_statistics
from edgeood.scores.core.fitting import TINY
from edgeood.scores.verdict.stored import StoredScore, nearest_conditions

_MAY_BE_NORMAL = ("dark",)  # for a camera that works at night
# The share of one kind's catches that may be lost. Made-up pictures overstate what a dimmer site costs, and understate
# what a jumble does, which shows in a condition that is wider than any before.
_MOST_LOST, _MOST_LOST_TO_A_WIDER = 0.5, 0.2
_WIDER = 0.2  # as a logarithm
_BY_CHANCE = 1.2  # times the root of their number
_DULLER = 0.2  # the logarithm by which a misted lens lowers both kinds of clarity, at least


def require_harmless(score: Score, before: Calibration, after: Calibration, added: Added) -> None:
    """The evidence is the earlier conditions' faulty copies and the made-up pictures. Both are at the same rate."""
    assert before.samples is not None
    assert after.samples is not None
    earlier, later = StoredScore(score, before.fitted), StoredScore(score, after.fitted)
    falls, guilty = [], []
    most_lost = _MOST_LOST_TO_A_WIDER if _has_widened(after, len(before.samples.conditions)) else _MOST_LOST
    for kind, copies in evidence(replace(before.samples, unrelated=after.samples.unrelated)).items():
        if kind in _MAY_BE_NORMAL:
            continue
        was_caught, is_caught = (
            np.concatenate([graph.of_rows(each.rows) for each in copies]) > calibration.description.threshold
            for graph, calibration in ((earlier, before), (later, after))
        )
        if was_caught.sum() - is_caught.sum() > max(most_lost * was_caught.sum(), _BY_CHANCE * np.sqrt(len(is_caught))):
            falls.append(f"{kind} frames from {was_caught.mean():.0%} to {is_caught.mean():.0%}")
            nearest = np.concatenate([nearest_conditions(score, after.fitted, each.rows) for each in copies])
            guilty += nearest[was_caught & ~is_caught].tolist()
    problem = f"would lower what is caught of {', and of '.join(falls)}"
    if not falls:
        problem, guilty = (
            "look like the earlier ones through a wet or dirty lens",
            _misted(score, before.samples, after),
        )
    if guilty:
        conditions = sorted(added.names.keys() & set(guilty), key=lambda each: -guilty.count(each)) or added.names
        raise EdgeoodError(
            f"These images {problem}, so nothing was written: "
            f"{some_of((name for each in conditions for name in added.names[each]), 20)}\n"
            "Remove those that show a fault or something foreign. If all are normal, give --force."
        )


def _has_widened(after: Calibration, earlier: int) -> bool:
    """Whether a new condition's pictures vary more than those of all the earlier ones."""
    measured = (each for each in after.fitted.conditions if "picture" in each.medians)
    widths = [
        each.appearance.whitenings["picture"].log_size + np.log(each.medians["picture"] + TINY) for each in measured
    ]
    return bool(widths[earlier:] and max(widths[earlier:]) > max(widths[:earlier]) + _WIDER)


def _misted(score: Score, before: Samples, after: Calibration) -> list[int]:
    """The new conditions that are nearest to an earlier one's misted copies, and are duller than that one.

    A fixed camera's condition is so narrow that it may learn one real film of water, and still flag every made-up one.
    """
    assert after.samples is not None
    if not score.has_guards or (layout := score.anatomy.pixels) is None:
        return []
    pictures = (each.sample.rows.read(picture_statistics(layout)) for each in after.samples.conditions)
    clarity, found = [np.median(each @ layout.clarity(), axis=0) for each in pictures], []
    for index, condition in enumerate(before.conditions):
        if MISTED in condition.faulty:
            nearest = int(np.bincount(nearest_conditions(score, after.fitted, condition.faulty[MISTED].rows)).argmax())
            found += [nearest] * bool(
                nearest >= len(before.conditions) and (clarity[index] - clarity[nearest] > _DULLER).all()
            )
    return found
