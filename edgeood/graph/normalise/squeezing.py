"""Squeeze with no axes. It drops every axis of size 1, so with one image it drops the batch axis too."""

from collections.abc import Mapping

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from edgeood.arrays import Array, Shape
from edgeood.graph.core import probe
from edgeood.graph.core.builder import Builder, name_of


def is_bare_squeeze(node: ir.Node) -> bool:
    has_axes = "axes" in node.attributes or any(value is not None for value in node.inputs[1:])
    return node.op_type == "Squeeze" and not has_axes


def name_squeezed_axes(model: ir.Model, images: Array) -> None:
    """Name the axes that each Squeeze drops from several `images`. TensorRT needs ranks that hold at any batch size."""
    bare = filter(is_bare_squeeze, model.graph.all_nodes())
    squeezes = {node: name_of(value) for node in bare if (value := node.inputs[0]) is not None}
    if not squeezes:
        return
    shapes = _shapes(model, set(squeezes.values()), images)
    op = Builder(model)
    for node, source in squeezes.items():
        if source not in shapes:
            continue
        if axes := [axis for axis, size in enumerate(shapes[source]) if size == 1]:
            node.resize_inputs(2)
            node.replace_input_with(1, op.constant(axes))
        else:
            node.op_type = "Identity"
            node.resize_inputs(1)
    # Notes taken with one image lack the batch axis that these tensors now keep.
    for node in model.graph.all_nodes():
        for output in node.outputs:
            if not output.is_graph_output():
                output.shape = None


def _shapes(model: ir.Model, tensors: set[str], images: Array) -> Mapping[str, Shape]:
    """A probe cannot see into the branches of an If, so shapes there are inferred."""
    visible = {
        name
        for name, value in ir.convenience.create_value_mapping(model.graph).items()
        if name in tensors and value.graph is model.graph
    }
    found = probe.shapes(model, [images], visible)[0] if visible else {}
    if hidden := tensors - visible:
        fixed = model.clone()
        fixed.graph.inputs[0].shape = ir.Shape(images.shape)
        for node in fixed.graph.all_nodes():
            for value in node.outputs:
                value.shape = None
        for name, value in ir.convenience.create_value_mapping(ShapeInferencePass()(fixed).model.graph).items():
            if name in hidden and value.shape is not None and value.shape.is_static():
                found[name] = value.shape.numpy()
    return found
