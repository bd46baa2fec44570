"""Telling from its outputs what a network that is no classifier is for."""

import re
from collections.abc import Mapping

import onnx_ir as ir

from edgeood.arrays import Shape
from edgeood.graph.builder import name_of
from edgeood.graph.flow import data_values
from edgeood.graph.head import is_vector, last_linear
from edgeood.names import DETECTOR, EMBEDDING, SEGMENTER

_BOXES = re.compile(r"box|(\b|_)det(s|ections?)?(\b|_)", re.IGNORECASE)
_COARSEST_MASK = 8  # pixels a cell
_ENDS_OF_TOKENS = frozenset({"LayerNormalization", "Add"})


def gives_boxes(graph: ir.Graph, shapes: Mapping[str, Shape]) -> bool:
    """Whether it is plainly a detector, whose scores for each box must not be taken for logits."""
    tables = [name for name in map(name_of, graph.outputs) if len(shapes.get(name, ())) == 3]
    suppresses = any(node.op_type == "NonMaxSuppression" for node in graph.all_nodes())
    return suppresses or any(shapes[name][-1] == 4 or _BOXES.search(name) for name in tables)


def kind_without_logits(graph: ir.Graph, shapes: Mapping[str, Shape]) -> str:
    data = data_values(graph)
    outputs = {value: shapes[name_of(value)][1:] for value in graph.outputs if value.name in shapes}
    wide = {value: shape for value, shape in outputs.items() if not is_vector(shape)}
    picture = sorted(shapes[name_of(graph.inputs[0])][1:])[-2:]
    if gives_boxes(graph, shapes):
        return DETECTOR
    if wide and all(_is_mask(shape, picture) for shape in wide.values()):
        return SEGMENTER
    # A backbone ends in a block or a normalisation, and a detector in layers of its own or in decoding them.
    maps = [value for value, shape in wide.items() if len(shape) == 3]
    tables = [node for value in wide if value not in maps and (node := value.producer())]
    has_heads = bool(maps) and all(last_linear(value, data) for value in maps)
    return DETECTOR if has_heads or any(node.op_type not in _ENDS_OF_TOKENS for node in tables) else EMBEDDING


def _is_mask(shape: Shape, picture: list[int]) -> bool:
    """Whether two neighbouring axes are the picture's, or nearly as fine."""
    steps = range(1, _COARSEST_MASK + 1)
    sizes = [[-(-side // step) for side in picture] for step in steps]
    return any(sorted(shape[axis : axis + 2]) in sizes for axis in range(len(shape) - 1))
