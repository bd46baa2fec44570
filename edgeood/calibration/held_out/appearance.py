"""Fitting a condition's appearance, and measuring its images by fits that have not seen them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from onnx_ir import Value

from edgeood.arrays import Array, spread
from edgeood.calibration.held_out.conformal import assign_folds
from edgeood.names import WORST_SCORE
from edgeood.scores.core.base import Score, Statistics
from edgeood.scores.core.features import LEAST_PICTURE_SPREAD, ScoreBuilder
from edgeood.scores.core.rows import Rows, StoredGraph
from edgeood.scores.verdict.combined import emit_measures
from edgeood.scores.verdict.conditions import Appearance
from edgeood.scores.verdict.view import View, emit_map, fit_view, kept_maps
from edgeood.scores.verdict.whitening import fit_whitening
from edgeood.threads import one_blas_thread

_MOST_MAPS = 256  # from which a fixed camera is told


@one_blas_thread()
def fit_appearance(
    score: Score,
    rows: Rows,
    scenes: Array,
    places: Array,
    *,
    retakes: Mapping[str, Array] | None = None,
    like: Appearance | None = None,
    is_trusted: Array | None = None,
) -> tuple[Appearance, dict[str, Array]]:
    """Also the held-out measures of the rows at `places`. Only the trusted rows are fitted on, by default all.

    `retakes` has the moves of each measure's features, and `like` is the first condition's appearance.
    """
    is_trusted = np.ones(len(rows), bool) if is_trusted is None else is_trusted
    rows, folds = replace(rows, total=int(is_trusted.sum())), assign_folds(rows.labels, scenes)
    mapped = np.flatnonzero(is_trusted)[spread(rows.total, _MOST_MAPS)]
    view, maps = _view_and_maps(score, rows[mapped], folds[mapped])

    def without(fold: int) -> Appearance:
        whitenings = {
            name: fit_whitening(
                rows[is_trusted & (folds != fold)],
                features,
                (retakes or {}).get(name, np.zeros((0, sum(each.width for each in features)))),
                LEAST_PICTURE_SPREAD * (name == "picture"),
                like.whitenings[name] if like else None,
            )
            for name, features in score.appearance.items()
        }
        return Appearance(whitenings, view and replace(view, maps=kept_maps(maps[folds[mapped] != fold])))

    held_out: dict[str, Array] = {}
    for fold in np.unique(folds[places]):
        is_here = folds[places] == fold
        for name, values in measure(score, None, without(fold), rows[places[is_here]]).items():
            held_out.setdefault(name, np.zeros(len(places), np.float32))[is_here] = values
    return without(-1), held_out


def measure(score: Score, statistics: Statistics | None, appearance: Appearance, rows: Rows) -> dict[str, Array]:
    """Without `statistics`, the method's own measures are left out."""
    names: list[str] = []

    def emit(op: ScoreBuilder) -> Value:
        measures = emit_measures(op, score, statistics, [appearance])
        names.extend(measures.readouts)
        return measures.emit(op)

    found = StoredGraph(emit).of_all(rows, score.block)
    return dict(zip(names, np.nan_to_num(found, nan=WORST_SCORE, posinf=WORST_SCORE).T, strict=True))


def is_fixed_view(score: Score, rows: Rows) -> bool:
    rows = rows[spread(len(rows), _MOST_MAPS)]
    return _view_and_maps(score, rows, assign_folds(rows.labels, np.arange(len(rows))))[0] is not None


def _view_and_maps(score: Score, rows: Rows, folds: Array) -> tuple[View | None, Array]:
    if (feature := score.view) is None or len(np.unique(folds)) < 2:
        return None, np.zeros(0)
    maps = StoredGraph(lambda op: emit_map(op, feature, score.parameters.view_gain)).of_all(rows)
    return fit_view(maps, folds), maps
