"""Whether a fixed camera still shows its view: the likeness of a frame's map of edges to the nearest of some kept maps.

A map says where the picture grows brighter and where darker, and hardly how much, so it changes little with the light.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx_ir import Value

from edgeood.arrays import Array, spread
from edgeood.scores.features import Feature, ScoreBuilder
from edgeood.scores.guards import Guard, fit_guard
from edgeood.scores.nodes import unit_length

KEPT_MAPS = 32
_GAIN = 10.0  # on a ratio's logarithm, so that a step of a tenth counts nearly in full
_MOVED_CELLS = 2
_LEAST_GAIN = 0.2  # in likeness, of a fixed camera's frames over the same frames moved


@dataclass(frozen=True)
class View:
    maps: Array
    guard: Guard  # on minus the likeness


def emit_map(op: ScoreBuilder, feature: Feature) -> Value:
    return unit_length(op, op.Tanh(op.Mul(op.take(feature), _GAIN)))


def unlikeness(op: ScoreBuilder, feature: Feature, views: Sequence[View | None]) -> Value:
    """[N, views], from -1 for a kept frame to about 0 for another view."""
    shape = KEPT_MAPS, feature.width
    maps = np.vstack([np.zeros(shape) if each is None else np.resize(each.maps, shape) for each in views])
    products = op.Reshape(op.MatMul(emit_map(op, feature), -maps.T), [-1, len(views), KEPT_MAPS])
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
    return np.asarray(maps[spread(len(maps), KEPT_MAPS)])
