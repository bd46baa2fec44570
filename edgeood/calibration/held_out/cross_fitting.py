"""Fitting a method and its conditions, with every measure of a normal image from a fit that has not seen it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from edgeood.arrays import Array
from edgeood.calibration.held_out.appearance import fit_appearance
from edgeood.calibration.held_out.conformal import assign_folds
from edgeood.calibration.held_out.memorisation import Warped
from edgeood.calibration.held_out.samples import (
    MOST_FURTHER_IMAGES,
    NormalImages,
    Sample,
    kept_features,
    room_for,
    sample_first,
)
from edgeood.graph.core.probe import Nodes
from edgeood.scores.core.base import Score, Statistics
from edgeood.scores.core.rows import Rows, StoredGraph
from edgeood.scores.verdict.conditions import Appearance

_ENOUGH = 50_000  # held-out scores, after which further folds would change little


@dataclass(frozen=True)
class OwnMeasures:
    """The method's, which are the same in every condition."""

    statistics: Statistics
    places: Array  # of the rows that were measured, in order
    held_out: dict[str, Array]


def cross_fit(
    score: Score, rows: Rows, scenes: Array, judged: Array, rate: float, warped: Warped | None = None
) -> OwnMeasures:
    """`judged` are the places of the rows to measure."""
    if not score.measures:
        return OwnMeasures(score.Statistics(), judged, {})
    folds = assign_folds(rows.labels, scenes)
    places, found, originals, copies = [], [], [], []
    for fold in np.unique(folds[judged]):
        graph = StoredGraph(partial(score.emit, statistics=score.fit(rows[folds != fold])))
        places.append(judged[folds[judged] == fold])
        found.append(graph.of_all(rows[places[-1]], score.block))
        if warped is not None and (is_here := folds[warped.places] == fold).any():
            originals.append(graph.of_all(rows[warped.places[is_here]], score.block))
            copies.append(graph.of_all(warped.rows[is_here], score.block))
        del graph
        if sum(map(len, places)) >= max(_ENOUGH, 100 / rate):
            break
    order = np.argsort(np.concatenate(places))
    held_out = np.concatenate(found)[order]
    if warped is not None and copies:
        held_out = warped.as_if_unseen(held_out, np.concatenate(originals), np.concatenate(copies), score.memorised)
    statistics = score.with_combination(score.fit(rows), held_out)
    measures = Nodes(lambda op, values: score.emit_parts(op, values, statistics))(held_out)
    return OwnMeasures(statistics, np.concatenate(places)[order], dict(zip(score.measures, measures.T, strict=True)))


def own_measures(score: Score, statistics: Statistics, rows: Rows) -> dict[str, Array]:
    if not score.measures:
        return {}
    graph = StoredGraph(lambda op: score.emit_parts(op, score.emit(op, statistics), statistics))
    return dict(zip(score.measures, graph.of_all(rows, score.block).T, strict=True))


def fit_condition(
    score: Score,
    rows: Rows,
    scenes: Array,
    is_member: Array,
    own: OwnMeasures,
    retakes: Mapping[str, Array],
    first: Appearance | None,
) -> tuple[NormalImages, Array]:
    """Of the rows that are members, and the places of its held-out rows.

    `first` is the first condition's appearance, unless this is that condition.
    """
    measured = np.flatnonzero(is_member[own.places])
    room = MOST_FURTHER_IMAGES if first else room_for(kept_features(score, own.statistics))
    measured = measured[sample_first(len(measured), room)]
    among_members = np.searchsorted(np.flatnonzero(is_member), own.places[measured])
    appearance, held_out = fit_appearance(
        score, rows[is_member], scenes[is_member], among_members, retakes=retakes, like=first
    )
    features = kept_features(score, own.statistics, with_view=appearance.view is not None)
    held_out |= {name: each[measured] for name, each in own.held_out.items()}
    return NormalImages(
        appearance, held_out, Sample.of(rows[own.places[measured[:room]]], features), {}, 0
    ), own.places[measured]
