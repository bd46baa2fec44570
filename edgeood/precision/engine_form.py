"""Spelling an exported graph the way TensorRT reads it. No value changes."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from edgeood.graph.builder import Builder, constant_of, prune, with_numeric_outputs
from edgeood.names import PREFIX, VERDICTS
from edgeood.precision.saturation import UNSIGNED_OFFSET, operand


def engine_form(model: ir.Model) -> ir.Model:
    op = Builder(with_numeric_outputs(model))
    _make_verdicts_integers(op)
    _respell_stored_integers(op)
    op.model.graph.sort()
    return prune(op.model)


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


def _make_verdicts_integers(op: Builder) -> None:
    """Older DeepStream releases refuse a boolean layer, so an engine's verdicts are int32."""
    outputs = op.model.graph.outputs
    for position, verdict in [(position, value) for position, value in enumerate(outputs) if value.name in VERDICTS]:
        name, verdict.name = verdict.name, f"{PREFIX}{verdict.name}"
        integer = op.Cast(verdict, to=ir.DataType.INT32)
        integer.name, integer.dtype, integer.shape = name, ir.DataType.INT32, verdict.shape
        outputs[position] = integer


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
