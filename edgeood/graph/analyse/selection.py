"""Where a graph stops computing on the whole picture and starts to pick, as non-maximum suppression does.

Before that, tensors are dense: their shapes are fixed, and a rounding error moves them a little. After it, one rounding
error may reorder them or change their size.
"""

import onnx_ir as ir
from onnx_ir import Node, Value

from edgeood.graph.core.builder import name_of
from edgeood.graph.core.flow import LINEAR, data_operands, data_values, downstream

_RESIZING = frozenset({"NonMaxSuppression", "NonZero", "Compress", "Unique", "Loop"})
_PICKING = _RESIZING | {"TopK", "ArgMax", "ArgMin", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal"}


def dense_values(graph: ir.Graph) -> dict[Value, None]:
    """The tensors that depend on the image and come before any picking, as an ordered set."""
    data = data_values(graph)
    picked = _from_operators(graph, _PICKING, data)
    return {value: None for value in data if value not in picked}


def varying_values(graph: ir.Graph) -> dict[Value, None]:
    """The tensors whose size may depend on what the image shows."""
    return _from_operators(graph, _RESIZING, data_values(graph))


def _from_operators(graph: ir.Graph, op_types: frozenset[str], data: dict[Value, None]) -> dict[Value, None]:
    """What comes before every layer only prepares the picture, as a Loop that resizes each image of the batch does."""
    learned = downstream(graph, lambda node: any(has_own_weights(each, data) for each in _with_inner_nodes(node)))
    return downstream(
        graph, lambda node: node.op_type in op_types and node.outputs[0] in learned and node.outputs[0] in data
    )


def _with_inner_nodes(node: Node) -> list[Node]:
    graphs = [each.as_graph() for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH]
    return [node, *(inner for graph in graphs for inner in graph.all_nodes())]


def dense_outputs(graph: ir.Graph) -> list[str]:
    dense = dense_values(graph)
    return [name_of(value) for value in graph.outputs if value in dense]


def last_layers(graph: ir.Graph) -> list[Node]:
    """The dense layers with weights that lead to no other such layer."""
    dense = dense_values(graph)
    layers = [node for node in graph if node.outputs[0] in dense and has_own_weights(node, dense)]
    earlier = set[Value]().union(*(data_operands(node, dense) for node in layers))
    for node in reversed(graph):
        if not earlier.isdisjoint(node.outputs):
            earlier.update(data_operands(node, dense))
    return [node for node in layers if node.outputs[0] not in earlier]


def has_own_weights(node: Node, data: dict[Value, None]) -> bool:
    """Attention's products have none."""
    weights_at = 3 if node.op_type.startswith(("QLinear", "QGemm")) else 1
    return node.op_type in LINEAR | {"ConvTranspose"} and node.inputs[weights_at] not in data


def witnesses(graph: ir.Graph) -> list[str]:
    """The tensors that show whether a network without logits still computes the same."""
    return list(dict.fromkeys([*dense_outputs(graph), *(name_of(node.outputs[0]) for node in last_layers(graph))]))
