"""A method's combined score: its own measures, judged within the nearest condition, and the rejected examples.

The default method is always judged so. Any other gives its own score, until an update adds a condition or examples.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx_ir import Value

from edgeood.scores.core.base import Score, Statistics
from edgeood.scores.core.features import ScoreBuilder, picture_statistics, reject_features
from edgeood.scores.core.kernel import Embedding, KernelSum
from edgeood.scores.core.parts import LIKE_REJECTED, Check, Part
from edgeood.scores.verdict import guards
from edgeood.scores.verdict.causes import Causes
from edgeood.scores.verdict.conditions import Appearance, Condition, Measures, emit_nearest, emit_parts
from edgeood.scores.verdict.doubt import Doubt
from edgeood.scores.verdict.view import dissimilarity
from edgeood.scores.verdict.whitening import distances

REJECTS = Check("rejects", "it is like the rejected examples", LIKE_REJECTED, ("rejects",))


@dataclass(frozen=True)
class Rejects:
    """A regression that is 1 at each rejected example, and near 0 at normal images."""

    embedding: Embedding
    regression: KernelSum


@dataclass(frozen=True)
class Fitted:
    """All the numbers of a combined score."""

    statistics: Statistics  # the method's own
    conditions: tuple[Condition, ...] = ()  # none where the method gives its own score
    rejects: Rejects | None = None
    doubt: Doubt | None = None  # a classifier's second verdict, which is no part of the score
    causes: Causes | None = None  # nor are these

    @property
    def has_view(self) -> bool:
        return any(guards.VIEW.name in each.guards for each in self.conditions)


@dataclass(frozen=True)
class CombinedScore:
    values: Value  # [N, parts], of which the largest is the score
    parts: list[Part]
    watched: dict[Value, int]  # what must be finite for the score to mean anything, and each one's width
    measures: Measures | None = None
    nearest: Value | None = None  # [N, 1], if there are several conditions


def emit_combined(op: ScoreBuilder, score: Score, fitted: Fitted) -> CombinedScore:
    conditions = fitted.conditions
    if not conditions:
        own = score.emit(op, fitted.statistics)
        values = score.emit_parts(op, own, fitted.statistics)
        return CombinedScore(values, list(score.parts), {own: score.measure_count, values: len(score.parts)})
    measures = emit_measures(op, score, fitted.statistics, [each.appearance for each in conditions], fitted.rejects)
    parts, nearest = parts_of(score, fitted), None
    values = emit_parts(op, measures, conditions, parts)
    if len(conditions) > 1:
        nearest = emit_nearest(op, measures, conditions)
        choice = op.Gather(np.eye(len(conditions)), nearest)
        values = op.Flatten(op.MatMul(choice, op.Reshape(values, [-1, len(conditions), len(parts)])))
    width = len(next(iter(measures.readouts.values())))
    return CombinedScore(values, parts, {measures.columns: width, values: len(parts)}, measures, nearest)


def emit_largest(op: ScoreBuilder, combined: CombinedScore) -> Value:
    return combined.values if len(combined.parts) == 1 else op.ReduceMax(combined.values, axes=[1])


def emit_cause(op: ScoreBuilder, score: Score, fitted: Fitted, combined: CombinedScore) -> Value | None:
    if fitted.causes is None or score.anatomy.pixels is None:
        return None
    unlike = None
    if fitted.has_view and combined.measures is not None:  # a fault may take a frame to another condition
        unlike = op.MatMul(combined.measures.columns, combined.measures.readouts[guards.VIEW.name])
        unlike = unlike if combined.nearest is None else op.ReduceMin(unlike, axes=[1])
    return fitted.causes.emit(op, score.anatomy.pixels, unlike)


def emit_measures(
    op: ScoreBuilder,
    score: Score,
    statistics: Statistics | None,
    appearances: Sequence[Appearance],
    rejects: Rejects | None = None,
) -> Measures:
    """Without `statistics`, the method's own measures are left out."""
    count, pixels = len(appearances), score.anatomy.pixels
    blocks: list[tuple[Value, dict[str, np.ndarray]]] = []  # some columns, and how measures are read from them

    def shared(columns: Value, names: Sequence[str], matrix: np.ndarray) -> None:
        blocks.append(
            (columns, {name: np.outer(each, np.ones(count)) for name, each in zip(names, matrix.T, strict=True)})
        )

    if statistics is not None and score.measures:
        own = score.emit_parts(op, score.emit(op, statistics), statistics)
        shared(own, score.measures, np.eye(len(score.measures)))
    if rejects is not None:
        vectors = rejects.embedding.emit(op, reject_features(score.anatomy))
        shared(rejects.regression.emit(op, vectors), REJECTS.measures, np.eye(1))
    for name, features in score.appearance.items():
        found = distances(op, features, [each.whitenings[name] for each in appearances])
        blocks.append((found, {name: np.eye(count)}))
    if score.has_guards and pixels is not None:
        names = [each.name for each in guards.OF_LIGHT]
        shared(op.take(picture_statistics(pixels)), names, pixels.level_and_contrast() @ guards.DIRECTIONS)
    if score.view is not None and any(each.view for each in appearances):
        blocks.append(
            (
                dissimilarity(op, score.view, score.parameters.view_gain, [each.view for each in appearances]),
                {guards.VIEW.name: np.eye(count)},
            )
        )

    ends = np.cumsum([len(next(iter(readouts.values()))) for _, readouts in blocks])
    placed = {
        name: np.pad(each, [(end - len(each), ends[-1] - end), (0, 0)])
        for (_, readouts), end in zip(blocks, ends, strict=True)
        for name, each in readouts.items()
    }
    return Measures(op.join([columns for columns, _ in blocks]), placed)


def checks_of(score: Score, *, has_rejects: bool) -> list[Check]:
    return [*score.checks, *[REJECTS] * has_rejects]


def parts_of(score: Score, fitted: Fitted) -> list[Part]:
    if not fitted.conditions:
        return list(score.parts)
    in_use = {name for each in fitted.conditions for name in each.guards}
    own = [each for each in (*guards.OF_LIGHT, guards.VIEW, guards.EXAMPLE) if each.name in in_use]
    return [*checks_of(score, has_rejects=fitted.rejects is not None), *own]
