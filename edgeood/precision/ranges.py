"""How far a float32 network's tensors range on sample images."""

from collections.abc import Collection
from math import prod

import numpy as np
import onnx_ir as ir

from edgeood.arrays import Array
from edgeood.graph.core.builder import Builder, name_of
from edgeood.graph.core.probe import Probe, shapes

_LEAST_KEPT = 0.8  # of the largest value that one image in four reaches
_SKIP = 1009  # between images' first samples; a prime, so that it shares no factor with a tensor's sides
_VALUES_AN_IMAGE = 2048  # sampled from each tensor
_LIMITS_TRIED = 12


def largest_magnitudes(model: ir.Model, tensors: Collection[str], samples: Array) -> dict[str, float]:
    op = Builder(model.clone())
    watched = {name: name_of(op.ReduceMax(op.Abs(op.float32(op.tensors[name])), keepdims=0)) for name in tensors}
    found = list(map(Probe(op.model, watched.values(), optimise=True), samples[:, None]))
    return {name: max(float(each[output]) for each in found) for name, output in watched.items()}


def quantisation_ranges(
    model: ir.Model, tensors: Collection[str], samples: Array, *, symmetric: bool
) -> dict[str, list[float]]:
    """For each tensor, the range whose 256 steps give the least squared error. Clipping rare outliers often does."""
    op = Builder(model.clone())
    lowest = {name: _lowest_that_matters(op.tensors[name]) for name in tensors}
    (sizes,) = shapes(model, [samples[:1]])
    image = ir.val("edgeood/image", ir.DataType.INT64, [1])
    op.model.graph.inputs.append(image)
    watched = {}
    for name in tensors:
        # Each image starts elsewhere, so that the values sampled fall on all channels and positions.
        size, flat = prod(sizes[name]), op.Reshape(op.tensors[name], [-1])
        step = -(-size // _VALUES_AN_IMAGE)
        some = op.Gather(flat, op.Add(op.Mod(op.Mul(image, _SKIP), step), np.arange(size // step) * step))
        watched[name] = name_of(op.Concat(op.ReduceMin(flat), op.ReduceMax(flat), some, axis=0))
    probe = Probe(op.model, watched.values(), optimise=True)
    found = [probe(sample, np.array([index])) for index, sample in enumerate(samples[:, None])]
    return {
        name: _best_range(np.maximum([each[output] for each in found], lowest[name]), symmetric)
        for name, output in watched.items()
    }


def _lowest_that_matters(value: ir.Value) -> float:
    """Hard-swish is zero below -3, and its inputs often reach ten times as far."""
    return -3.0 if {node.op_type for node in value.consumers()} == {"HardSwish"} else -np.inf


def _best_range(seen: Array, symmetric: bool) -> list[float]:
    """`seen` has a row an image: its minimum, its maximum, and some of its values."""
    low, high, values = min(float(seen[:, 0].min()), 0.0), max(float(seen[:, 1].max()), 0.0), seen[:, 2:].ravel()
    if symmetric:
        low, high = -max(high, -low), max(high, -low)
    # The sample is too small to see outliers that every image has, and the network may depend on them.
    floor = float(np.quantile(np.abs(seen[:, :2]).max(axis=1), 0.75)) * _LEAST_KEPT

    def clipped(limit: float) -> list[float]:
        return [max(low, -limit), min(high, limit)]

    def error(limit: float) -> float:
        least, most = clipped(limit)
        from_rounding = ((most - least) / 255) ** 2 / 12  # the variance of an error that is uniform over one step
        return float(np.mean(np.square(values - np.clip(values, least, most)))) + from_rounding

    best = clipped(min(np.linspace(floor, max(high, -low), _LIMITS_TRIED).tolist(), key=error))
    # Pixels scaled to exactly -1..1 would all lie halfway between two steps, where the last bit decides the rounding.
    return [1.001 * bound for bound in best]
