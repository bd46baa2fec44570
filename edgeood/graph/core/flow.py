"""How the input flows through a graph, leaving aside weights and shape arithmetic."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir import Node, Value

CONVOLUTIONS = frozenset({"Conv", "QLinearConv", "ConvInteger", "FusedConv"})
PRODUCTS = frozenset({"Gemm", "MatMul", "QGemm", "QLinearMatMul", "MatMulInteger"})
PRODUCTS |= {"DynamicQuantizeMatMul", "MatMulIntegerToFloat", "MatMulNBits", "FusedGemm", "FusedMatMul"}
LINEAR = CONVOLUTIONS | PRODUCTS
RETYPING = frozenset({"Identity", "Cast", "Dropout", "QuantizeLinear", "DequantizeLinear"})
RESHAPING = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})


@dataclass(frozen=True)
class Segment:
    """The nodes between two cuts. A cut is a tensor that every path from the input to the logits goes through."""

    start: Value
    nodes: tuple[Node, ...]
    end: Value


def operands(node: Node) -> list[Value]:
    """The node's inputs, and those of its subgraphs."""
    found = [value for value in node.inputs if value is not None]
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            found += [value for inner in attribute.as_graph() for value in operands(inner)]
    return found


def data_values(graph: ir.Graph, *, or_shape: bool = False) -> dict[Value, None]:
    """The tensors whose contents depend on the input's contents, or on its shape if asked, as an ordered set."""
    data = dict.fromkeys(graph.inputs)
    for node in graph:
        if (or_shape or node.op_type not in ("Shape", "Size")) and data_operands(node, data):
            data.update(dict.fromkeys(value for value in node.outputs if value.name))
    return data


def downstream(graph: ir.Graph, is_start: Callable[[Node], bool]) -> dict[Value, None]:
    """The outputs of the nodes that `is_start` picks, and all that is computed from them, as an ordered set."""
    found: dict[Value, None] = {}
    for node in graph:
        if is_start(node) or data_operands(node, found):
            found.update(dict.fromkeys(node.outputs))
    return found


def is_reduced(graph: ir.Graph) -> bool:
    """Whether it computes in float16 or integers."""
    return any(
        "Quantize" in node.op_type or any(each and each.dtype == ir.DataType.FLOAT16 for each in node.inputs)
        for node in graph
    )


def quantises_dynamically(graph: ir.Graph) -> bool:
    """Then one scale serves the whole batch, so an image's result depends on its neighbours."""
    return any(node.op_type.startswith("DynamicQuantize") for node in graph)


def data_operands(node: Node, data: Collection[Value]) -> list[Value]:
    return [value for value in operands(node) if value in data]


def segments(graph: ir.Graph, logits: Value) -> list[Segment]:
    """The path from the input to `logits`, split at every cut."""
    data = data_values(graph)
    found: list[Segment] = []
    needed, end, nodes = {logits}, logits, []
    for node in reversed(graph):
        if needed.isdisjoint(node.outputs):
            continue
        nodes.append(node)
        needed = needed.difference(node.outputs).union(data_operands(node, data))
        if len(needed) == 1:
            (start,) = needed
            found.append(Segment(start, tuple(reversed(nodes)), end))
            end, nodes = start, []
    return found[::-1]
