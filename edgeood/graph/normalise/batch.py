"""Freeing the batch axis of a graph that was traced at one batch size."""

from collections.abc import Mapping

import onnx
import onnx_ir as ir

from edgeood.arrays import Shape
from edgeood.graph.core.builder import BATCH, Builder, constant_of, name_of, prune, set_attributes
from edgeood.graph.core.flow import RESHAPING, data_values
from edgeood.graph.normalise.squeezing import is_bare_squeeze


def declare_input(model: ir.Model, shape: Shape) -> None:
    """Give the input a free batch axis and a fixed size: statistics hold only at the size they were taken at."""
    declared = ir.Shape([BATCH, *shape])
    source = model.graph.inputs[0]
    before = source.shape
    source.shape = declared
    if before is None or isinstance(before[0], int) or tuple(before[1:]) != shape:
        forget_shapes(model)


def forget_shapes(model: ir.Model) -> None:
    for node in model.graph:
        for value in node.outputs:
            keeps_rank = value.is_graph_output() and value.shape is not None
            value.shape = ir.Shape([None] * len(value.shape or ())) if keeps_rank else None


def free_batch(model: ir.Model, shapes: Mapping[str, Shape], batch: int) -> None:
    """Rewrite the nodes that hold the batch size as a constant. `shapes` were taken at that size.

    This assumes that the batch leads every tensor, so the caller must check the result against the original.
    """
    op = Builder(model)
    data = data_values(model.graph)
    batchless = _batchless(model.graph, shapes) if batch == 1 else set()
    for node in list(model.graph):
        if node.outputs[0] not in data or name_of(node.outputs[0]) not in shapes:
            continue
        shape = shapes[name_of(node.outputs[0])]
        baked_reshape = node.op_type == "Reshape" and constant_of(node.inputs[1]) is not None
        if baked_reshape or is_bare_squeeze(node) or (node.op_type in RESHAPING and node.inputs[0] in batchless):
            has_batch = shape and shape[0] % batch == 0 and node.outputs[0] not in batchless
            if node.op_type != "Reshape":
                node.op_type = "Reshape"
                node.attributes.clear()
            node.resize_inputs(2)
            node.replace_input_with(1, op.constant([-1, *shape[1:]] if has_batch else [-1, *shape]))
        elif node.inputs[0] in batchless:
            _shift_axes(op, node)
        elif node.op_type == "Concat" and node.attributes.get_int("axis") != 0:
            _expand_constants(op, node, data, len(shape))
    forget_shapes(model)
    model.graph.sort()
    prune(model)


def _batchless(graph: ir.Graph, shapes: Mapping[str, Shape]) -> set[ir.Value]:
    """The tensors that lack a batch axis: from a Squeeze that drops it, to the node that brings it back."""
    found: set[ir.Value] = set()
    for node in graph:
        outputs = [value for value in node.outputs if value.name in shapes]
        ranks = [len(shapes[name_of(value)]) for value in node.inputs if value is not None and value in found]
        if outputs and is_bare_squeeze(node):
            assert node.inputs[0] is not None
            if ranks or shapes[name_of(node.inputs[0])][:1] == (1,):
                found.update(outputs)
        elif outputs and ranks:
            shape = shapes[name_of(outputs[0])]
            may_regain = node.op_type in RESHAPING or len(shape) > max(ranks)
            if not (may_regain and len(shape) > 1 and shape[0] == 1):
                found.update(outputs)
    return found


def _shift_axes(op: Builder, node: ir.Node) -> None:
    """The node's input gains a batch axis, so axes that count from the front move up by one."""
    if node.domain != "":
        return
    schema = onnx.defs.get_schema(node.op_type, op.model.opset_imports[""])
    if "axis" in schema.attributes:
        axis = node.attributes.get_int("axis", schema.attributes["axis"].default_value.i)
        set_attributes(node, {"axis": axis + (axis >= 0)})
    if axes := node.attributes.get_ints("axes"):
        set_attributes(node, {"axes": [axis + (axis >= 0) for axis in axes]})
    if order := node.attributes.get_ints("perm"):
        set_attributes(node, {"perm": [0, *(axis + 1 for axis in order)]})
    for index, (formal, value) in enumerate(zip(schema.inputs, node.inputs, strict=False)):
        if formal.name == "axes" and (given := constant_of(value)) is not None:
            node.replace_input_with(index, op.constant(given + (given >= 0)))


def _expand_constants(op: Builder, concat: ir.Node, data: Mapping[ir.Value, None], rank: int) -> None:
    """A class token that was folded to [batch, 1, C] must follow the real batch size."""
    for index, value in enumerate(concat.inputs):
        if value not in data:
            rows = op.Slice(op.Shape(op.model.graph.inputs[0]), [0], [1])
            first = op.Slice(value, [0], [1], [0])
            concat.replace_input_with(index, op.Expand(first, op.Concat(rows, [1] * (rank - 1), axis=0)))
