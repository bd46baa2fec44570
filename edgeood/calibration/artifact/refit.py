"""From what a calibration keeps of its images to its combined score, its threshold, and what to expect of them."""

from dataclasses import replace

import numpy as np

from edgeood.arrays import Array
from edgeood.calibration.artifact.format import Calibration
from edgeood.calibration.doubt.fit import fit_doubt
from edgeood.calibration.doubt.refusal import choose_refusal
from edgeood.calibration.held_out.conformal import false_alarms, largest_first, threshold_for
from edgeood.calibration.held_out.samples import NormalImages
from edgeood.calibration.threshold.combining import fit_combined
from edgeood.calibration.threshold.rejects import Rejection, fit_rejection
from edgeood.calibration.threshold.score_probe import ScoreProbe
from edgeood.calibration.threshold.self_test import require_gross_faults_caught, self_test
from edgeood.errors import EdgeoodError
from edgeood.progress import log
from edgeood.runtime.description import ConditionRate
from edgeood.scores.core.base import Score
from edgeood.scores.verdict.combined import Fitted
from edgeood.scores.verdict.stored import StoredScore
from edgeood.threads import one_blas_thread


@one_blas_thread()
def refit(
    calibration: Calibration,
    score: Score,
    *,
    rate: float | None = None,
    threshold: float | None = None,
    must_pass: bool = True,
) -> Calibration:
    """At `rate`, or at `threshold`. With neither, whichever of them was set last stays.

    Unless it `must_pass`, a failed self-test is only recorded, and no goal for refusals is held to.
    """
    described, samples, fitted = calibration.description, calibration.samples, calibration.fitted
    normal = () if samples is None else samples.conditions
    held_out, by_condition, rejection = calibration.held_out, [calibration.held_out], None
    if samples is not None:
        rejection = fit_rejection(score, samples) if samples.rejected else None
        fitted, scores = fit_combined(score, fitted.statistics, samples, rejection)
        if fitted.conditions or len(scores[0]) >= len(held_out):  # an older format kept measures of its sample alone
            held_out, by_condition = largest_first(np.concatenate(scores)), scores

    if rate is None and threshold is None and described.threshold_is_fixed:
        if bool(fitted.conditions) == bool(calibration.fitted.conditions):
            threshold = described.threshold
        else:
            log.warning("The score is now on another scale, so the threshold that was given becomes its rate.")
    if threshold is None:
        rate = described.false_alarm_rate if rate is None else rate
        value = threshold_for(held_out, rate, is_surprise=bool(fitted.conditions))
        if must_pass and (len(held_out) + 1) * rate < 1 - 1e-9:
            _warn_of_few_scenes(len(held_out), rate)
    else:
        value = _require_some_accepted(held_out, threshold)
        rate = false_alarms(held_out, value).expected
    overall = false_alarms(held_out, value, sum(each.outliers for each in normal))
    described = replace(
        described,
        false_alarm_rate=rate,
        expected_false_alarm_rate=overall.expected,
        false_alarm_range=overall.range,
        threshold=value,
        threshold_is_fixed=threshold is not None,
        conditions=tuple(_rate_of(*each, value) for each in zip(normal, by_condition, strict=False)),
        rejects_caught=_others_caught(score, fitted, rejection, value) if rejection else None,
    )
    recipe = replace(calibration.recipe, false_alarm_rate=rate)
    if samples is not None and samples.training_set is not None:
        taught = fit_doubt(samples.training_set, score.anatomy.classes, max(len(fitted.conditions), 1))
        goals = (recipe.refusal_rate, recipe.max_error) if must_pass else (None, None)
        refusal = choose_refusal(taught, rate, *goals)
        fitted, described = replace(fitted, doubt=taught.doubt), replace(described, refusal=refusal)
    elif recipe.refusal_rate is not None or recipe.max_error is not None:
        cure = "Calibrate it again with --data." if described.gives_labels else "Leave them out."
        raise EdgeoodError(f"--refusal-rate and --max-error need a classifier's examples, and there are none.\n{cure}")
    if samples is not None and samples.causes is not None:
        fitted = replace(fitted, causes=samples.causes.fit(with_view=fitted.has_view))
    described, probe = replace(described, has_causes=fitted.causes is not None), calibration.probe
    if samples is not None:
        stored = StoredScore(score, fitted)
        caught, probe = self_test(stored, samples, value), ScoreProbe.make(stored, normal[0].sample.rows)
        if must_pass:
            require_gross_faults_caught(caught, described.method)
        described = replace(described, self_test={kind: float(each.mean()) for kind, each in caught.items()})
    return replace(calibration, recipe=recipe, description=described, fitted=fitted, held_out=held_out, probe=probe)


def _rate_of(images: NormalImages, held_out: Array, threshold: float) -> ConditionRate:
    found = false_alarms(held_out, threshold, images.outliers)
    return ConditionRate(len(held_out), found.expected, found.range)


def _others_caught(score: Score, fitted: Fitted, rejection: Rejection, threshold: float) -> float | None:
    """The share of the examples that is flagged by a fit without them."""
    scores = [
        StoredScore(score, replace(fitted, rejects=fit)).of_rows(unseen.rows) for fit, unseen in rejection.by_fold
    ]
    return float(np.mean(np.concatenate(scores) > threshold)) if scores else None


def _warn_of_few_scenes(count: int, rate: float) -> None:
    log.warning(
        "The images show only %d different scenes, too few for a false-alarm rate of %g%%. Expect up to %.1f%%.",
        count,
        100 * rate,
        100 / (count + 1),
    )


def _require_some_accepted(held_out: Array, threshold: float) -> float:
    if threshold < held_out[-1]:
        raise EdgeoodError(
            f"A threshold of {threshold:g} would flag every normal image: their scores run from {held_out[-1]:.4g} to "
            f"{held_out[0]:.4g}.\nRaise it, or give --false-alarm-rate."
        )
    return threshold
