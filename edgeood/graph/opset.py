"""Bringing a graph to opset 17, the newest that TensorRT 8.5 reads."""

import math
from collections.abc import Mapping

import onnx
import onnx_ir as ir

from edgeood.errors import explained
from edgeood.graph.builder import IR_VERSION, OPSET, Builder, constant_of, name_of, replace, set_attributes
from edgeood.graph.probe import Shape

# Their later versions changed meanings or types in ways that a schema's attribute list does not show.
_CHANGED = frozenset({"GridSample", "DFT", "ScatterND", "ScatterElements", "QuantizeLinear", "DequantizeLinear"})


def raise_opset(model: ir.Model) -> ir.Model:
    """Convert an old graph. The weights stay out of the converter, which cannot take more than 2 GB."""
    if model.opset_imports[""] >= OPSET:
        return model
    aside = {}
    for value in list(model.graph.initializers.values()):
        if (tensor := value.const_value) is not None and tensor.size > 1024:
            aside[name_of(value)] = tensor
            value.dtype, value.shape = tensor.dtype, ir.Shape(tensor.shape.numpy())
            model.graph.initializers.pop(name_of(value))
            value.const_value = None
            model.graph.inputs.append(value)
    model.ir_version = max(model.ir_version, IR_VERSION)
    with explained(f"Cannot convert the model from opset {model.opset_imports['']}", "Export it at opset 17."):
        converted = ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), OPSET))
    for value in list(converted.graph.inputs):
        if value.name in aside:
            converted.graph.inputs.remove(value)
            value.const_value = aside[value.name]
            converted.graph.register_initializer(value)
    return converted


def lower_opset(model: ir.Model, shapes: Mapping[str, Shape]) -> ir.Model:
    """The same graph at opset 17 and IR 8, or `model` itself if one of its nodes needs a later opset.

    onnx's own converter has no downward adapter for Split, Pad or Resize, which many classifiers use.
    """
    version = model.opset_imports[""]
    op = Builder(model.clone())
    op.model.opset_imports[""] = OPSET
    for node in list(op.model.graph.all_nodes()):
        if node.domain == "" and version > OPSET and not _lower(op, node, version, shapes):
            return model
        node.version = None
    op.model.graph.sort()
    op.model.ir_version = IR_VERSION
    return op.model


def _lower(op: Builder, node: ir.Node, version: int, shapes: Mapping[str, Shape]) -> bool:
    if node.op_type == "Gelu" and node.attributes.get_string("approximate", "none") == "none":
        x = node.inputs[0]
        if x is None or x.dtype != ir.DataType.FLOAT:
            return False
        replace(node, op.Mul(op.Mul(x, op.Add(op.Erf(op.Div(x, math.sqrt(2))), 1.0)), 0.5))
        return True
    if not onnx.defs.has(node.op_type, OPSET):
        return False
    old, new = (onnx.defs.get_schema(node.op_type, each) for each in (OPSET, version))
    if old.since_version == new.since_version:
        return True
    if node.op_type in _CHANGED and (node.op_type != "ScatterND" or version > 18):
        return False
    if "axes" in old.attributes and len(node.inputs) == 2:
        if (axes := constant_of(node.inputs[1])) is None:
            return False
        node.resize_inputs(1)
        set_attributes(node, {"axes": axes.tolist()} if axes.size else {})
    if node.op_type == "Split" and "num_outputs" in node.attributes:
        axis = node.attributes.get_int("axis", 0)
        if any(value.name not in shapes for value in node.outputs):
            return False
        node.attributes.pop("num_outputs")
        node.resize_inputs(2)
        node.replace_input_with(1, op.constant([shapes[name_of(value)][axis] for value in node.outputs]))
    for name in [name for name in node.attributes if name not in old.attributes]:
        default = new.attributes[name].default_value
        if not default.name or ir.serde.deserialize_attribute(default).value != node.attributes[name].value:
            return False
        node.attributes.pop(name)
    later_modes = {"wrap", "half_pixel_symmetric", "max", "min"}
    uses_later_mode = any(
        isinstance(each.value, str) and each.value in later_modes for each in node.attributes.values()
    )
    return len(node.inputs) <= old.max_input and not uses_later_mode


def expand_layer_norms(model: ir.Model) -> ir.Model:
    """Spell LayerNormalization out in float32 arithmetic, for TensorRT 8.5, whose parser lacks it."""
    op = Builder(model.clone())
    for node in [node for node in op.model.graph if node.op_type == "LayerNormalization"]:
        x, scale, *bias = (op.float32(value) for value in node.inputs if value is not None)
        weights = constant_of(node.inputs[1])
        axes = list(range(-weights.ndim, 0))
        centred = op.Sub(x, op.ReduceMean(x, axes=axes))
        variance = op.ReduceMean(op.Mul(centred, centred), axes=axes)
        y = op.Mul(op.Div(centred, op.Sqrt(op.Add(variance, node.attributes.get_float("epsilon", 1e-5)))), scale)
        replace(node, op.Cast(op.Add(y, *bias) if bias else y, to=ir.DataType.from_numpy(weights.dtype)))
    op.model.graph.sort()
    return op.model
