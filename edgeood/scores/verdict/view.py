"""Whether a fixed camera still shows its view: how similar a frame's map of edges is to the nearest kept map.

A map says where the picture grows brighter and where darker, and hardly how much, so it changes little with the light.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx_ir import Value

from edgeood.arrays import Array, spread
from edgeood.scores.core.features import Feature, ScoreBuilder
from edgeood.scores.core.nodes import unit_length
from edgeood.scores.verdict.guards import Guard, fit_guard

_KEPT_MAPS = 32
_MOVED_CELLS = 2
_LEAST_GAIN = 0.2  # in similarity, of a fixed camera's frames over the same frames moved


@dataclass(frozen=True)
class View:
    maps: Array
    guard: Guard  # on minus the similarity


def emit_map(op: ScoreBuilder, feature: Feature, gain: float) -> Value:
    return unit_length(op, op.Tanh(op.Mul(op.take(feature), gain)))


def dissimilarity(op: ScoreBuilder, feature: Feature, gain: float, views: Sequence[View | None]) -> Value:
    """[N, views], from -1 for a kept frame to about 0 for another view."""
    shape = max(len(each.maps) for each in views if each), feature.width
    maps = np.vstack([np.zeros(shape) if each is None else np.resize(each.maps, shape) for each in views])
    products = op.Reshape(op.MatMul(emit_map(op, feature, gain), -maps.T), [-1, len(views), shape[0]])
    return op.ReduceMin(products, axes=[2], keepdims=0)


def fit_view(maps: Array, folds: Array) -> View | None:
    """None if these are no fixed camera's.

    The limit lies halfway between the odder normal frames and the frames of a camera that has moved.
    """
    held_out, moved, gain = np.zeros((3, len(maps)))
    for fold in np.unique(folds):
        is_own, others = folds == fold, kept_maps(maps[folds != fold])
        as_it_is, when_moved = (np.roll(maps[is_own], cells, axis=1) @ others.T for cells in (0, _MOVED_CELLS))
        held_out[is_own], moved[is_own] = -as_it_is.max(axis=1), -when_moved.max(axis=1)
        # Things that are merely centred alike match a few of the maps. A fixed camera's frame matches most.
        gain[is_own] = np.median(as_it_is - when_moved, axis=1)
    if np.median(gain) < _LEAST_GAIN:
        return None
    return View(kept_maps(maps), fit_guard(held_out, float(np.quantile(held_out, 0.95) + np.median(moved)) / 2))


def kept_maps(maps: Array) -> Array:
    return np.asarray(maps[spread(len(maps), _KEPT_MAPS)])
