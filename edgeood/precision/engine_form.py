"""Spelling an exported graph the way TensorRT reads it. No value changes."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from edgeood.detection.further_inputs import further_inputs
from edgeood.graph.core.builder import Builder, constant_of, prune, redirect, with_numeric_outputs
from edgeood.graph.core.flow import RESHAPING
from edgeood.graph.normalise.further_inputs import with_further_inputs
from edgeood.names import PREFIX
from edgeood.precision.saturation import UNSIGNED_OFFSET, operand


def engine_form(model: ir.Model) -> ir.Model:
    """Further inputs that do not follow the frame stay constants."""
    further = [each for each in further_inputs(model.metadata_props) if each.follows_frame]
    op = Builder(with_further_inputs(with_numeric_outputs(model), further))
    _retype_inputs_and_outputs(op)
    _respell_stored_integers(op)
    op.model.graph.sort()
    return prune(op.model)


def engine_type(value: ir.Value) -> ir.DataType:
    """Of an output or a further input. TensorRT 8 has no 64-bit types, and older DeepStreams refuse uint8 and bool."""
    dtype = value.dtype or ir.DataType.FLOAT
    if dtype == ir.DataType.DOUBLE:
        return ir.DataType.FLOAT
    return ir.DataType.INT32 if dtype.is_integer() or dtype == ir.DataType.BOOL else dtype


def with_types(model: ir.Model) -> ir.Model:
    """A copy in which every tensor's type is known, where a converter or a foreign exporter left notes out."""
    return ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model.clone()).model


def integer_target(model: ir.Model) -> str | None:
    """`tensorrt` if an engine can be built of its Q/DQ, `cpu` for any other quantised graph, None for a float one."""
    if not any(map(_is_quantised, model.graph)):
        return None
    nodes = list(filter(_is_quantised, engine_form(model).graph))
    return "tensorrt" if all(map(_is_symmetric_int8, nodes)) else "cpu"


def _is_quantised(node: ir.Node) -> bool:
    return "Quantize" in node.op_type or node.op_type.startswith(("QLinear", "QGemm"))


def _is_symmetric_int8(node: ir.Node) -> bool:
    if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
        return False
    if (zero := constant_of(operand(node, 2))) is not None:
        return bool(zero.dtype == np.int8 and not zero.any())
    stored = constant_of(node.inputs[0])  # with no zero point, the type is that of the stored integers, or uint8
    return stored is not None and stored.dtype == np.int8


def _retype_inputs_and_outputs(op: Builder) -> None:
    for value in list(op.model.graph.inputs)[1:]:
        if (dtype := engine_type(value)) != value.dtype:
            redirect(list(value.uses()), op.Cast(value, to=value.dtype))
            value.dtype = dtype
    outputs = op.model.graph.outputs
    for position, value in enumerate(list(outputs)):
        if (dtype := engine_type(value)) != value.dtype:
            name, value.name = value.name, f"{PREFIX}untyped {value.name}"
            retyped = op.Cast(_before_bytes(op, value), to=dtype)
            retyped.name, retyped.dtype, retyped.shape = name, dtype, value.shape
            outputs[position] = retyped


def _before_bytes(op: Builder, value: ir.Value) -> ir.Value:
    """The same values without their last cast to uint8, which TensorRT allows nowhere inside a graph."""
    node = value.producer()
    source = node.inputs[0] if node is not None and node.inputs else None
    if node is None or source is None:
        return value
    if node.op_type == "Cast" and node.attributes.get_int("to") == ir.DataType.UINT8:
        return source
    if node.op_type in RESHAPING | {"Identity", "Transpose"} and (earlier := _before_bytes(op, source)) is not source:
        return op.like(node, earlier, *node.inputs[1:])
    return value


def _respell_stored_integers(op: Builder) -> None:
    """TensorRT dequantises only symmetric int8: int32 biases become floats, and uint8 weights around 128 int8."""
    for node in [node for node in op.model.graph if node.op_type == "DequantizeLinear"]:
        stored, scale, zero = (constant_of(operand(node, index)) for index in range(3))
        if stored is None or scale is None:
            continue
        if stored.dtype == np.int32:  # its zero point is always 0
            along_axis = np.ones(stored.ndim, int)
            if scale.size > 1:
                along_axis[node.attributes.get_int("axis", 1) if stored.ndim > 1 else 0] = -1
            floats = op.typed_constant(stored * scale.astype(np.float64).reshape(along_axis), scale.dtype)
            node.outputs[0].replace_all_uses_with(floats)
        elif stored.dtype == np.uint8 and zero is not None and (zero == UNSIGNED_OFFSET).all():
            for index, unsigned in ((0, stored), (2, zero)):
                node.replace_input_with(index, op.typed_constant(unsigned.astype(np.int16) - UNSIGNED_OFFSET, np.int8))
