"""Freeing the batch axis of a graph that was traced at one batch size."""

from collections.abc import Mapping

import onnx_ir as ir

from edgeood.graph.builder import BATCH, Builder, constant_of, name_of, prune
from edgeood.graph.flow import data_values
from edgeood.graph.probe import Shape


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
    for node in list(model.graph):
        if node.outputs[0] not in data or name_of(node.outputs[0]) not in shapes:
            continue
        shape = shapes[name_of(node.outputs[0])]
        baked_reshape = node.op_type == "Reshape" and constant_of(node.inputs[1]) is not None
        if baked_reshape or (node.op_type == "Squeeze" and len(node.inputs) == 1):
            node.op_type = "Reshape"
            node.resize_inputs(2)
            node.replace_input_with(
                1, op.constant([-1, *shape[1:]] if shape and shape[0] % batch == 0 else [-1, *shape])
            )
        elif node.op_type == "Concat" and node.attributes.get_int("axis") != 0:
            _expand_constants(op, node, data, len(shape))
    forget_shapes(model)
    model.graph.sort()
    prune(model)


def _expand_constants(op: Builder, concat: ir.Node, data: Mapping[ir.Value, None], rank: int) -> None:
    """A class token that was folded to [batch, 1, C] must follow the real batch size."""
    for index, value in enumerate(concat.inputs):
        if value not in data:
            rows = op.Slice(op.Shape(op.model.graph.inputs[0]), [0], [1])
            first = op.Slice(value, [0], [1], [0])
            concat.replace_input_with(index, op.Expand(first, op.Concat(rows, [1] * (rank - 1), axis=0)))
