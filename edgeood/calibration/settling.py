"""From a calibration's samples to its sites, its rejected examples and a threshold that has passed the self-test."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgeood.arrays import Array
from edgeood.calibration import sites
from edgeood.calibration.artifact import Calibration
from edgeood.calibration.rejects import Rejection, fit_rejection
from edgeood.calibration.samples import Samples
from edgeood.calibration.score_probe import ScoreProbe
from edgeood.calibration.self_test import self_test
from edgeood.calibration.threshold import (
    Threshold,
    largest_first,
    one_a_scene,
    scores_from_parts,
    threshold_at,
    threshold_for,
)
from edgeood.errors import EdgeoodError
from edgeood.progress import log
from edgeood.runtime.description import FurtherSite
from edgeood.scores.base import Score, Statistics
from edgeood.scores.parts import Part
from edgeood.scores.rows import StoredGraph
from edgeood.scores.stored import StoredScore
from edgeood.scores.whole import ADDED, SITE_OFFSETS, SITE_SCALES, SITE_SHIFTS, USUAL_PARTS, USUAL_SHARES, parts_of
from edgeood.threads import one_blas_thread


@one_blas_thread()
def settle(
    calibration: Calibration, score: Score, *, rate: float | None = None, threshold: float | None = None
) -> Calibration:
    """At `rate`, or at `threshold`. With neither, whichever of them was set last stays."""
    described, samples = calibration.description, calibration.samples
    if rate is None and threshold is None and described.threshold_is_fixed:
        threshold = described.threshold
    statistics = {name: each for name, each in calibration.statistics.items() if not name.startswith(ADDED)}
    held_out, rejection = calibration.held_out, None
    by_site: list[Array] = []
    if samples is not None:
        shifts, by_site = _fit_sites(score, statistics, samples)
        statistics |= shifts
        if len(samples.rejected):
            rejection = fit_rejection(score, samples, by_site)
            statistics, by_site = statistics | rejection.statistics, rejection.held_out_parts
            held_out = largest_first(scores_from_parts(by_site[0], parts_of(score, statistics)))
        statistics[USUAL_PARTS] = np.nanquantile(by_site[0], USUAL_SHARES, axis=0).T

    if threshold is None:
        rate = described.false_alarm_rate if rate is None else rate
        first = _for_rate(held_out, rate)
    else:
        first = _as_given(held_out, threshold)
        rate = first.expected_rate
    loosening, further = _loosen_sites(samples, by_site, parts_of(score, statistics), first.value, rate)
    statistics |= loosening
    described = replace(
        described,
        false_alarm_rate=rate,
        expected_false_alarm_rate=first.expected_rate,
        false_alarm_range=first.rate_range,
        threshold=first.value,
        threshold_is_fixed=threshold is not None,
        further_sites=further,
    )
    probe = calibration.probe
    if samples is not None:
        if rejection is not None:
            described = replace(described, rejects_caught=_others_caught(score, statistics, rejection, first.value))
            scores = StoredScore(score, statistics).of_rows(samples.rejected.rows)
            statistics |= rejection.balls(scores <= _clearly_over(first, held_out), first.value, held_out)
        stored = StoredScore(score, statistics)
        described = replace(described, self_test=self_test(stored, samples.sites, first.value, described.method))
        probe = ScoreProbe.make(stored, samples.sites[0].images.rows)
    recipe = replace(calibration.recipe, false_alarm_rate=rate)
    return replace(
        calibration, recipe=recipe, description=described, statistics=statistics, held_out=held_out, probe=probe
    )


def _fit_sites(score: Score, statistics: Statistics, samples: Samples) -> tuple[Statistics, list[Array]]:
    """The shifts, and each site's held-out parts."""
    first, *further = (each.images for each in samples.sites)
    if not further:
        return {}, [samples.held_out_parts]
    graph = StoredGraph(lambda op: score.emit_parts(op, score.emit(op, statistics), statistics))
    parts, shifts = [samples.held_out_parts], []
    for site in further:
        differences = sites.residuals(site, first)
        parts.append(sites.held_out_parts(site, differences, graph))
        shifts.append(sites.fit_shift(differences))
    keys = [each.key for each in graph.features if each.key in shifts[0]]
    return {SITE_SHIFTS + key: np.pad([each[key] for each in shifts], [(1, 0), (0, 0)]) for key in keys}, parts


def _loosen_sites(
    samples: Samples | None, by_site: Sequence[Array], parts: Sequence[Part], threshold: float, rate: float
) -> tuple[Statistics, tuple[FurtherSite, ...]]:
    if samples is None or len(samples.sites) == 1:
        return {}, ()
    scales, offsets, further = [np.ones(len(parts))], [np.zeros(len(parts))], []
    for site, own in zip(samples.sites[1:], by_site[1:], strict=True):
        scale, offset = sites.fit_loosening(own, by_site[0], parts, threshold, rate)
        scores = scores_from_parts(own * scale + offset, parts)[one_a_scene(site.images.scenes)]
        found = threshold_at(scores, threshold)
        scales.append(scale)
        offsets.append(offset)
        further.append(FurtherSite(len(scores), found.expected_rate, found.rate_range))
    return {SITE_SCALES: np.array(scales), SITE_OFFSETS: np.array(offsets)}, tuple(further)


def _others_caught(score: Score, statistics: Statistics, rejection: Rejection, threshold: float) -> float | None:
    """The share of the examples that is flagged by a fit without them."""
    scores = [StoredScore(score, statistics | fitted).of_rows(left_out.rows) for fitted, left_out in rejection.by_fold]
    return float(np.mean(np.concatenate(scores) > threshold)) if scores else None


def _clearly_over(threshold: Threshold, held_out: Array) -> float:
    """An example just over the threshold might fall under it on another runtime."""
    return threshold.value + 0.1 * abs(threshold.value - float(np.median(held_out)))


def _for_rate(held_out: Array, rate: float) -> Threshold:
    threshold = threshold_for(held_out, rate)
    if threshold.expected_rate > rate * (1 + 1e-9):
        log.warning(
            "The images show only %d different scenes, too few for a false-alarm rate of %g%%. Expect %.1f%%.",
            len(held_out),
            100 * rate,
            100 * threshold.expected_rate,
        )
    return threshold


def _as_given(held_out: Array, value: float) -> Threshold:
    if value < held_out[-1]:
        raise EdgeoodError(
            f"A threshold of {value:g} would flag every normal image: their scores run from {held_out[-1]:.4g} to "
            f"{held_out[0]:.4g}.\nRaise it, or give --false-alarm-rate."
        )
    return threshold_at(held_out, value)
