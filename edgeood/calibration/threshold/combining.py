"""From held-out measures to a combined score, and to the scores of the held-out images."""

from collections.abc import Mapping, Sequence

import numpy as np

from edgeood.arrays import Array
from edgeood.calibration.held_out.samples import Samples
from edgeood.calibration.threshold.rejects import AT_AN_EXAMPLE, Rejection
from edgeood.graph.core.probe import Nodes
from edgeood.scores.core.base import Score, Statistics
from edgeood.scores.core.fitting import median_and_tail
from edgeood.scores.core.parts import Check, Part
from edgeood.scores.verdict import guards
from edgeood.scores.verdict.combined import Fitted, checks_of, parts_of
from edgeood.scores.verdict.conditions import Appearance, Condition, Measures, emit_parts
from edgeood.scores.verdict.stored import worst_unless_finite
from edgeood.scores.verdict.tails import fit_tail

_VIEW_RETAKE = 0.02  # about what a retake takes from a view's similarity
_LEAST_SCALE = 0.02  # of a tail, in its measures' scales; a natural one has ten times that


def fit_combined(
    score: Score,
    statistics: Statistics,
    samples: Samples,
    rejection: Rejection | None = None,
    *,
    by_checks: bool = False,
) -> tuple[Fitted, list[Array]]:
    """Also each condition's held-out scores. With `by_checks`, no method gives its own score."""
    normal = samples.conditions
    if not (by_checks or score.has_guards or rejection or len(normal) > 1):
        largest = np.max([normal[0].held_out[name] for name in score.measures], axis=0)
        return Fitted(statistics), [worst_unless_finite(largest)]
    held_out = [each.held_out for each in normal]
    if rejection is not None:
        held_out = [own | {"rejects": added} for own, added in zip(held_out, rejection.held_out, strict=True)]
    checks = checks_of(score, has_rejects=rejection is not None)
    moves = {name: float(np.sqrt(np.mean(np.square(samples.retakes.get(name, 0))))) for name in score.measures}
    conditions = tuple(
        _fit_condition(each.appearance, own, checks, moves) for each, own in zip(normal, held_out, strict=True)
    )
    fitted = Fitted(statistics, conditions, rejection.rejects if rejection else None)
    parts = parts_of(score, fitted)
    values = [parts_given(own, condition, parts) for own, condition in zip(held_out, conditions, strict=True)]
    scores = _by_rank(np.vstack(values), len(checks))
    return fitted, np.split(scores, np.cumsum([len(each) for each in values[:-1]], dtype=int))


def parts_given(held_out: Mapping[str, Array], condition: Condition, parts: Sequence[Part]) -> Array:
    """[scenes, parts]. Only a sample's features meet the rejected examples, so its values also stand for the rest's."""
    names = list(dict.fromkeys([*held_out, *(each.name for each in parts if not isinstance(each, Check))]))
    count = max(map(len, held_out.values()))
    columns = np.column_stack([np.resize(held_out.get(name, 0.0), count) for name in names])
    readouts = dict(zip(names, np.eye(len(names))[:, :, None], strict=True))
    return Nodes(lambda op, each: emit_parts(op, Measures(each, readouts), [condition], parts))(columns)


def _fit_condition(
    appearance: Appearance, held_out: Mapping[str, Array], checks: Sequence[Check], moves: Mapping[str, float]
) -> Condition:
    """`moves` say how far a retake moves each of the method's own measures."""
    retakes = {**moves, guards.VIEW.name: _VIEW_RETAKE} | {
        name: each.retake for name, each in appearance.whitenings.items()
    }
    medians, scales, tails = {}, {}, {}
    for name in sorted(held_out.keys() & {name for check in checks for name in check.measures}):
        median, tail = median_and_tail(held_out[name].astype(np.float64))
        medians[name], scales[name] = float(median), max(float(tail), retakes.get(name, 0))
    for check in checks:
        names = [name for name in check.measures if name in held_out]
        # However steady a camera is, no limit lies nearer than a retake would move its frames.
        least = max(_LEAST_SCALE, sum(retakes.get(name, 0) / scales[name] for name in names) / 3)
        tails[check.name] = fit_tail(
            np.sum([held_out[name] / np.float64(scales[name]) for name in names], axis=0), least
        )
    own = guards.fit_light_guards(held_out)
    if appearance.view is not None:
        own[guards.VIEW.name] = appearance.view.guard
    if guards.EXAMPLE.name in held_out:
        own[guards.EXAMPLE.name] = AT_AN_EXAMPLE
    return Condition(appearance, medians, scales, tails, own)


def _by_rank(values: Array, checks: int) -> Array:
    """Of all pairs of an image and a check, the c-th most surprising stands for a rate of c / (n + 1).

    So only the order counts, and a few odd images cannot lift the threshold over the checks that they are not odd in.
    """
    surprises = values[:, :checks]
    ranks = surprises.size - np.searchsorted(np.sort(surprises, axis=None), surprises.max(axis=1))
    by_guards = values[:, checks:].max(axis=1, initial=-np.inf)
    return np.asarray(np.maximum(np.log((len(values) + 1) / ranks), by_guards), np.float32)
