"""Keeping integer layers exact on x86 CPUs without VNNI.

There ONNX Runtime multiplies uint8 by int8 with VPMADDUBSW, which adds two products in 16 bits and saturates. Two
things avoid that: weights of at most 64 steps, since 2 x 255 x 64 fits, and uint8 weights, which take another kernel.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir import Node, Value

from edgeood.arrays import Array
from edgeood.graph.core.builder import Builder, constant_of, prune
from edgeood.graph.core.flow import LINEAR

SAFE_STEPS = 64
FULL_STEPS = 127
UNSIGNED_OFFSET = 128

# Where each integer operator takes its weights and their zero point.
_WEIGHTS_AT = dict.fromkeys(["QLinearConv", "QLinearMatMul", "QGemm"], (3, 5))
_WEIGHTS_AT |= dict.fromkeys(["ConvInteger", "MatMulInteger", "DynamicQuantizeMatMul"], (1, 3))
_WEIGHTS_AT |= {"MatMulIntegerToFloat": (1, 5)}


def without_saturation(model: ir.Model) -> ir.Model:
    """Store int8 weights that could saturate as uint8: w - z = (w + 128) - (z + 128), so no value changes."""
    op = Builder(model)
    for node in list(model.graph):
        if node.op_type == "DequantizeLinear" and _feeds_weights(node):
            _make_unsigned(op, node, 0, 2)
        elif node.op_type in _WEIGHTS_AT and not _takes_signed_activations(node):
            _make_unsigned(op, node, *_WEIGHTS_AT[node.op_type])
    return prune(model)


def operand(node: Node, index: int) -> Value | None:
    """An input that may be left out."""
    return node.inputs[index] if index < len(node.inputs) else None


def _make_unsigned(op: Builder, node: Node, weights_at: int, zero_at: int) -> None:
    weights = _integers(node.inputs[weights_at])
    if weights is None or weights.dtype != np.int8 or np.abs(weights, dtype=np.int16).max() <= SAFE_STEPS:
        return
    zero = constant_of(operand(node, zero_at))
    if zero is None:
        shape = np.shape(constant_of(node.inputs[1])) if node.op_type == "DequantizeLinear" else ()
        zero = np.zeros(shape, np.int8)
    node.resize_inputs(max(len(node.inputs), zero_at + 1))
    for index, signed in ((weights_at, weights), (zero_at, zero)):
        node.replace_input_with(index, op.typed_constant(signed.astype(np.int16) + UNSIGNED_OFFSET, np.uint8))


def _integers(value: Value | None) -> Array | None:
    """Stored integers, or those that a QuantizeLinear makes of stored floats, as training tools export them."""
    node = None if value is None else value.producer()
    if node is None or node.op_type != "QuantizeLinear":
        stored: Array | None = constant_of(value)
        return stored
    weights, scale, zero = (constant_of(operand(node, index)) for index in range(3))
    if weights is None or scale is None or zero is None or zero.dtype != np.int8 or scale.ndim > 1:
        return None
    along_axis = np.ones(weights.ndim, int)
    if scale.size > 1:
        along_axis[node.attributes.get_int("axis", 1)] = -1
    integers: Array = np.rint(weights / scale.reshape(along_axis)) + zero.reshape(along_axis)
    return integers.clip(-128, 127).astype(np.int8)


def _feeds_weights(node: Node) -> bool:
    return any(
        (reader.op_type in LINEAR and index == 1) or (reader.op_type == "Transpose" and _feeds_weights(reader))
        for reader, index in node.outputs[0].uses()
    )


def _takes_signed_activations(node: Node) -> bool:
    """int8 x int8 does not saturate, and there is no kernel for int8 x uint8."""
    zero = constant_of(operand(node, 2))
    return zero is not None and zero.dtype == np.int8
