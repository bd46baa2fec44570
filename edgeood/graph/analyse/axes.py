"""Which axis of a tensor holds its channels, and which token of a sequence the head reads."""

from collections.abc import Mapping
from math import prod

import onnx_ir as ir

from edgeood.arrays import Shape
from edgeood.graph.core.builder import constant_of, name_of
from edgeood.graph.core.flow import CONVOLUTIONS, PRODUCTS, RESHAPING, data_operands, data_values

_CHANNELS_FIRST = CONVOLUTIONS | {"MaxPool", "AveragePool", "GlobalAveragePool", "BatchNormalization"}


def channel_axes(graph: ir.Graph, shapes: Mapping[str, Shape]) -> dict[str, int]:
    """Follow the channels from each convolution and product through transposes, reshapes and element-wise nodes."""
    data = {value: position for position, value in enumerate(data_values(graph))}
    axes: dict[str, int] = {}
    for node in graph:
        # The earliest operand is the skip connection, which keeps the trunk's layout when a branch mixes tokens.
        sources = [name_of(value) for value in sorted(data_operands(node, data), key=data.__getitem__)]
        known = [name for name in sources if name in axes]
        for name in (name_of(value) for value in node.outputs if value in data and value.name in shapes):
            if node.op_type in _CHANNELS_FIRST:
                axes[name] = 1
            elif node.op_type in PRODUCTS or node.op_type == "LayerNormalization":
                axes[name] = len(shapes[name]) - 1
            elif known and (axis := _moved(node, axes[known[0]], shapes[known[0]], shapes[name])) is not None:
                axes[name] = axis
    return axes


def _moved(node: ir.Node, axis: int, before: Shape, after: Shape) -> int | None:
    if node.op_type == "Transpose":
        return list(node.attributes.get_ints("perm") or reversed(range(len(before)))).index(axis)
    if node.op_type in RESHAPING:
        same = (i for i, size in enumerate(after) if size == before[axis] and prod(after[:i]) == prod(before[:axis]))
        return next(same, None)
    return axis if len(before) == len(after) else None


def class_tokens(graph: ir.Graph, shapes: Mapping[str, Shape], axes: Mapping[str, int]) -> dict[int, int]:
    """For each length of token sequence from which the network picks a single token, that token's index."""
    picked: dict[int, int] = {}
    for node in graph:
        source = node.inputs[0].name if node.inputs and node.inputs[0] is not None else None
        if source is None or len(shapes.get(source, ())) != 3 or axes.get(source, 2) != 2:
            continue
        batch, tokens, channels = shapes[source]
        takes_one = shapes.get(name_of(node.outputs[0])) in ((batch, channels), (batch, 1, channels))
        if node.op_type in ("Gather", "Slice") and takes_one and (index := constant_of(node.inputs[1])) is not None:
            # A Slice over all three axes lists the token's start in the middle.
            picked.setdefault(tokens, int(index.ravel()[1 if index.size == 3 else 0]) % tokens)
    return picked
