"""Which layers run on integers, and which tensors that rounds."""

from collections.abc import Collection

import onnx_ir as ir
from onnx_ir import Node

from edgeood.graph.analyse.head import last_linear
from edgeood.graph.analyse.selection import dense_values, last_layers
from edgeood.graph.core.builder import name_of
from edgeood.graph.core.flow import LINEAR, PRODUCTS, data_operands, data_values
from edgeood.names import LOGITS
from edgeood.precision.weights import has_weights

# Layers without weights that the CPU runs on integers, when integers are what reaches them.
_FOLLOWERS = frozenset({"Relu", "Clip", "Add", "Concat", "MaxPool", "AveragePool", "GlobalAveragePool"})


def quantised_nodes(model: ir.Model, target: str | None, keep_float: Collection[str] = ()) -> list[Node]:
    """Convolutions and products with weights, bar the classifier: it is cheap, and every score reads its input.

    Any other network keeps its last layers, and all that picks among their results, in float32.
    """
    first = model.graph.outputs[0]
    is_classifier = first.name == LOGITS and len(first.shape or ()) == 2
    data = data_values(model.graph) if is_classifier else dense_values(model.graph)
    spared = [last_linear(first, data)] if is_classifier else last_layers(model.graph)
    chosen = []
    integers: set[ir.Value] = set()
    for node in model.graph:
        sources = data_operands(node, data)
        if not sources or node in spared or any(name in keep_float for name in quantised_tensors(node, target, data)):
            continue
        arity = 2 if node.op_type == "Add" else len(sources)
        follows = node.op_type in _FOLLOWERS and integers.issuperset(sources) and len(sources) == arity
        if (has_weights(node) or follows) and not node.outputs[0].is_graph_output():
            chosen.append(node)
            if _has_integer_output(node, target):
                integers.add(node.outputs[0])
    return chosen


def quantised_tensors(node: Node, target: str | None, data: Collection[ir.Value]) -> list[str]:
    """What is rounded if the node is quantised. A ReLU after it is folded in, and takes the output's place."""
    tensors = data_operands(node, data)
    if _has_integer_output(node, target):
        readers = node.outputs[0].consumers()
        folded = len(readers) == 1 and readers[0].op_type in ("Relu", "Clip")
        tensors = [] if node.op_type in ("Relu", "Clip") else tensors
        tensors.append((readers[0] if folded else node).outputs[0])
    return [name_of(value) for value in tensors]


def residual_inputs(model: ir.Model) -> list[str]:
    """The skip connections that are added to a quantised convolution's output.

    TensorRT fuses the convolution, the addition and the next quantisation only if the skip connection is integer too.
    """
    data = data_values(model.graph)
    convolved = {node.outputs[0] for node in quantised_nodes(model, "tensorrt") if node.op_type == "Conv"}
    depth = dict.fromkeys(model.graph.inputs, 0)  # in layers with weights
    found = []
    for node in model.graph:
        sources = sorted(data_operands(node, data), key=depth.__getitem__)
        depth |= dict.fromkeys(node.outputs, (depth[sources[-1]] if sources else 0) + (node.op_type in LINEAR))
        if node.op_type == "Add" and len(sources) == 2 and sources[1] in convolved and len(sources[1].uses()) == 1:
            found.append(name_of(sources[0]))
    return list(dict.fromkeys(found))


def integer_tensors(model: ir.Model) -> set[ir.Value]:
    """What comes straight out of a quantised convolution, or out of the layers that runtimes join to one."""
    return {node.outputs[0] for node in quantised_nodes(model, "cpu") if _has_integer_output(node, "cpu")}


def _has_integer_output(node: Node, target: str | None) -> bool:
    """TensorRT wants only inputs marked. The CPU's products give floats, and its convolutions must give integers."""
    return target == "cpu" and node.op_type not in PRODUCTS
