"""The weights of convolutions and matrix products in one layout: [groups, outputs, inputs, kernel]."""

import hashlib
from collections.abc import Callable

import numpy as np
import onnx_ir as ir
from onnx_ir import Node

from edgeood.arrays import Array, Shape
from edgeood.graph.core.builder import Builder, constant_of, name_of, prune, redirect
from edgeood.graph.core.flow import data_values
from edgeood.graph.core.probe import Probe

_LAYERS = ("Conv", "MatMul", "Gemm")

Rounding = Callable[[Array, int], Array]


def with_stored_weights(model: ir.Model) -> ir.Model:
    """A copy in which weights that the graph computes, by standardising or transposing others, are constants."""
    op = Builder(model.clone())
    varying = data_values(op.model.graph, or_shape=True)
    computed = {
        name_of(value): value
        for node in op.model.graph
        for value in node.inputs[1:]
        if node.op_type in _LAYERS and value is not None and value not in varying and constant_of(value) is None
    }
    if computed:
        (source,) = model.graph.inputs
        assert source.shape is not None
        assert source.dtype is not None
        blank = np.zeros((1, *ir.Shape(source.shape[1:]).numpy()), source.dtype.numpy())
        for name, weights in Probe(model, computed)(blank).items():
            if weights.dtype == np.float32:
                redirect(list(computed[name].uses()), op.constant(weights))
    return prune(op.model)


def has_weights(node: Node) -> bool:
    """Whether the node applies constant weights to the channels of its first input."""
    weights = constant_of(node.inputs[1]) if node.op_type in _LAYERS else None
    if weights is None or weights.dtype != np.float32 or node.attributes.get_int("transA"):
        return False
    return node.op_type == "Conv" or weights.ndim == 2


def weights_of(node: Node) -> Array:
    stored: Array = constant_of(node.inputs[1])
    weights = stored.T if _is_transposed(node) else stored
    groups = node.attributes.get_int("group", 1)
    return weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)


def set_weights(op: Builder, node: Node, weights: Array) -> None:
    """The node gets a constant of its own, since others may share the old one."""
    shape = constant_of(node.inputs[1]).shape
    stored = weights.reshape(shape[::-1]).T if _is_transposed(node) else weights.reshape(shape)
    node.replace_input_with(1, op.constant(stored))


def output_axis(node: Node) -> int:
    """Of the weights as they are stored."""
    return int(_is_transposed(node))


def step_sizes(weights: Array, steps: int) -> Array:
    """For each output, what puts its largest weight `steps` from zero."""
    sizes: Array = np.abs(weights).max(axis=(2, 3), keepdims=True) / steps
    return sizes


def on_integer_grid(weights: Array, steps: int) -> Array:
    """The weights rounded to `steps` either side of zero, each output's own, so that the errors cancel.

    Neighbouring pixels are alike and most activations are positive, so errors of one sign would add up to a bias.
    Each kernel's errors, and then each output's, are made to sum to under half a step (Guo et al., SQuant, 2022).
    """
    step = step_sizes(weights, steps)
    exact = np.divide(weights, step, out=np.zeros_like(weights), where=step > 0)
    rounded = np.rint(exact)
    if weights.shape[3] > 1:
        rounded = _cancel_errors(rounded, exact, steps)
    rows = (*weights.shape[:2], -1)
    rounded = _cancel_errors(rounded.reshape(rows), exact.reshape(rows), steps)
    on_grid: Array = rounded.reshape(weights.shape) * step
    return on_grid


class RememberedRounding:
    """`on_integer_grid` for a search, whose plans nearly all give a layer the same weights."""

    def __init__(self) -> None:
        self._rounded: dict[tuple[bytes, Shape, int], Array] = {}

    def __call__(self, weights: Array, steps: int) -> Array:
        key = hashlib.sha256(weights.tobytes()).digest(), weights.shape, steps
        if key not in self._rounded:
            self._rounded[key] = on_integer_grid(weights, steps)
        return self._rounded[key]


def _cancel_errors(rounded: Array, exact: Array, steps: int) -> Array:
    """Round the other way those that came closest to it, until the errors along the last axis sum to about zero."""
    excess = np.rint((rounded - exact).sum(axis=-1, keepdims=True))
    leaning = (rounded - exact) * np.sign(excess)
    # The largest weight sets the step that the converter will find, so it stays where it is.
    leaning[np.abs(exact) > steps - 0.01] = -1
    # Only a few change, so only they are put in order.
    count = max(1, int(np.abs(excess).max()))
    nearest = np.argpartition(-leaning, np.arange(count), axis=-1)[..., :count]
    chosen = (np.arange(count) < np.abs(excess)) & (np.take_along_axis(leaning, nearest, -1) > 0)
    np.put_along_axis(rounded, nearest, np.take_along_axis(rounded, nearest, -1) - chosen * np.sign(excess), -1)
    return rounded


def _is_transposed(node: Node) -> bool:
    return node.op_type != "Conv" and not node.attributes.get_int("transB")
