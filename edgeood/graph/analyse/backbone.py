"""Finding the backbone of a network that has no classifier."""

from collections.abc import Mapping

import onnx_ir as ir
from onnx_ir import Value

from edgeood.graph.analyse.selection import dense_values, has_own_weights, last_layers
from edgeood.graph.analyse.taps import Tap
from edgeood.graph.core.builder import name_of
from edgeood.graph.core.flow import Segment, data_operands, segments

_ENLARGING = frozenset({"Resize", "Upsample", "ConvTranspose", "DepthToSpace"})


def backbone(graph: ir.Graph, usable: Mapping[str, Tap], *, has_heads: bool) -> list[Segment]:
    """The path to the deepest map that comes before anything is enlarged again, and that all the heads depend on.

    Branches that leave it early, like a feature pyramid's or a U-Net's skips, are no part of that path.
    """
    dense = dense_values(graph)
    depths = dict.fromkeys(graph.inputs, 0)  # in layers; a neck's and a decoder's tensors get none
    for node in graph:
        sources = data_operands(node, dense)
        if sources and node.outputs[0] in dense and all(each in depths for each in sources):
            depth = max(depths[each] for each in sources)
            if not (depth and node.op_type in _ENLARGING):
                depths |= dict.fromkeys(node.outputs, depth + has_own_weights(node, dense))
    found = [value for value, depth in depths.items() if depth and value.name in usable]
    found = [value for value in found if usable[name_of(value)].positions > 1] or found
    if has_heads:
        shared = _feeding_all_heads(graph, dense)
        found = [value for value in found if value in shared] or found
    return segments(graph, max(reversed(found), key=depths.__getitem__)) if found else []


def _feeding_all_heads(graph: ir.Graph, dense: dict[Value, None]) -> set[Value]:
    heads = {node: 1 << index for index, node in enumerate(last_layers(graph))}
    fed: dict[Value, int] = {}  # a bit for each head
    for node in reversed(graph):
        reached = heads.get(node, 0)
        for value in node.outputs:
            reached |= fed.get(value, 0)
        for value in data_operands(node, dense):
            fed[value] = fed.get(value, 0) | reached
    return {value for value, reached in fed.items() if reached == sum(heads.values())}
