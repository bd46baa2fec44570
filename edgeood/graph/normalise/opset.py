"""Bringing a graph to opset 17, the newest that TensorRT 8.5 reads."""

from collections.abc import Mapping

import numpy as np
import onnx
import onnx_ir as ir

from edgeood.arrays import Array, Shape
from edgeood.errors import explained
from edgeood.graph.core import probe
from edgeood.graph.core.builder import IR_VERSION, OPSET, Builder, constant_of, name_of, replace, set_attributes
from edgeood.graph.core.probe import GraphRunError, Probe
from edgeood.graph.normalise.spelling import exact_gelu, is_later, spell_out

# Their later versions changed meanings or types in ways that a schema's attribute list does not show.
_CHANGED = frozenset({"GridSample", "DFT", "ScatterND", "ScatterElements"})
_LARGEST_KEPT = 1024  # values of a constant that the converter sees; shapes and axes, which it reads, are far smaller
_BYTES = (ir.DataType.INT8, ir.DataType.UINT8)


def raise_opset(model: ir.Model) -> ir.Model:
    """Convert an old graph. The weights stay out of the converter, which cannot take more than 2 GB."""
    if model.opset_imports[""] >= OPSET:
        return model
    aside = {}
    for value in list(model.graph.initializers.values()):
        if (tensor := value.const_value) is not None and tensor.size > _LARGEST_KEPT:
            aside[name_of(value)] = tensor
            value.dtype, value.shape = tensor.dtype, ir.Shape(tensor.shape.numpy())
            model.graph.initializers.pop(name_of(value))
            value.const_value = None
            model.graph.inputs.append(value)
    model.ir_version = max(model.ir_version, IR_VERSION)
    proto = ir.to_proto(model)
    with explained(f"Cannot convert the model from opset {model.opset_imports['']}", "Export it at opset 17."):
        proto = onnx.version_converter.convert_version(proto, OPSET)
    converted = ir.from_proto(proto)
    for value in list(converted.graph.inputs):
        if value.name in aside:
            converted.graph.inputs.remove(value)
            value.const_value = aside[value.name]
            converted.graph.register_initializer(value)
    return converted


def lower_opset(model: ir.Model, shapes: Mapping[str, Shape], sample: Array) -> ir.Model:
    """The same graph at opset 17 and IR 8, or `model` itself if one of its nodes needs a later opset.

    onnx's own converter has no downward adapter for Split, Pad or Resize, which many classifiers use.
    `shapes` were taken with `sample` as the input.
    """
    version, copy = model.opset_imports[""], model.clone()
    if later := [node for node in copy.graph if is_later(node) and not _is_plain_gelu(node)]:
        spell_out(copy, later, sample)
        (shapes,) = probe.shapes(copy, [sample])
    op = Builder(copy)
    op.model.opset_imports[""] = OPSET
    for node in list(op.model.graph.all_nodes()):
        if node.domain == "" and version > OPSET and not _lower(op, node, version, shapes):
            return model
        node.version = None
    op.model.graph.sort()
    op.model.ir_version = IR_VERSION
    # Later opsets also widened the types that operators take, which shows only once every tensor's type is known.
    return op.model if version <= OPSET + 1 or _loads(op.model) else model


def _loads(model: ir.Model) -> bool:
    try:
        Probe(model)
    except GraphRunError:
        return False
    return True


def _is_plain_gelu(node: ir.Node) -> bool:
    """These are not left to `spell_out`, since saved calibrations know their parts by the names that `_lower` gives."""
    is_exact = node.op_type == "Gelu" and node.attributes.get_string("approximate", "none") == "none"
    return is_exact and node.inputs[0] is not None and node.inputs[0].dtype == ir.DataType.FLOAT


def _lower(op: Builder, node: ir.Node, version: int, shapes: Mapping[str, Shape]) -> bool:
    if _is_plain_gelu(node) and node.graph is op.model.graph:
        assert node.inputs[0] is not None
        replace(node, exact_gelu(op, node.inputs[0]))
        return True
    if is_later(node):
        return False
    old, new = (onnx.defs.get_schema(node.op_type, each) for each in (OPSET, version))
    if old.since_version == new.since_version:
        return True
    if node.op_type in _CHANGED and (node.op_type != "ScatterND" or version > 18):
        return False
    if node.op_type in ("QuantizeLinear", "DequantizeLinear") and not _lower_quantiser(op, node):
        return False
    if "dilations" not in old.attributes and set(node.attributes.get_ints("dilations", ())) == {1}:
        node.attributes.pop("dilations")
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


def _lower_quantiser(op: Builder, node: ir.Node) -> bool:
    """At opset 17 the floats are float32, and only the zero point can say which integers to make."""
    node.attributes.pop("saturate", None)  # it applies to float8 alone
    if node.attributes.get_int("precision") == ir.DataType.FLOAT:
        node.attributes.pop("precision")
    if not (wanted := node.attributes.get_int("output_dtype", 0)):
        return True
    node.attributes.pop("output_dtype")
    if node.op_type == "DequantizeLinear":
        return wanted == ir.DataType.FLOAT
    if len(node.inputs) == 3 and node.inputs[2] is not None:
        return True
    if wanted not in _BYTES or (scale := constant_of(node.inputs[1])) is None:
        return False
    node.resize_inputs(3)
    node.replace_input_with(2, op.typed_constant(np.zeros(scale.shape), ir.DataType(wanted).numpy()))
    return True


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
