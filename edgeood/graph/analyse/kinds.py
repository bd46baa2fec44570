"""Telling from its outputs what a network that is no classifier is for."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

import onnx_ir as ir

from edgeood.arrays import Shape
from edgeood.graph.analyse.head import is_vector, last_linear
from edgeood.graph.core.builder import name_of
from edgeood.graph.core.flow import RESHAPING, RETYPING, data_operands, data_values
from edgeood.names import DETECTOR, EMBEDDING, SEGMENTER

_BOXES = re.compile(r"box|(\b|_)det(s|ections?)?(\b|_)", re.IGNORECASE)
_COARSEST_MASK = 8  # pixels a cell
_FEWEST_ANCHORS = 32
_AFTER_HEADS = RESHAPING | RETYPING | {"Concat", "Transpose", "Split", "Slice", "Sigmoid", "Softmax", "Exp"}
_ENDS_OF_TOKENS = frozenset({"LayerNormalization", "Add"})


def gives_boxes(graph: ir.Graph, shapes: Mapping[str, Shape]) -> bool:
    """Whether it is plainly a detector, whose scores for each box must not be taken for logits."""
    tables = {name: shape for name, shape in _of_one_image(graph, shapes).items() if len(shape) == 2}
    suppresses = any(node.op_type == "NonMaxSuppression" for node in graph.all_nodes())
    # Several tables with a row for each anchor, as of its place, its classes and its landmarks.
    anchors = Counter(rows for rows, columns in set(tables.values()) if rows > _FEWEST_ANCHORS > columns)
    has_boxes = any(shape[-1] == 4 or _BOXES.search(name) for name, shape in tables.items())
    return suppresses or has_boxes or max(anchors.values(), default=0) > 1


def kind_without_logits(graph: ir.Graph, shapes: Mapping[str, Shape]) -> str:
    data, sizes = data_values(graph), _of_one_image(graph, shapes)
    wide = {value: sizes[name_of(value)] for value in graph.outputs if not is_vector(sizes.get(name_of(value), ()))}
    picture = sorted(shapes[name_of(graph.inputs[0])][1:])[-2:]
    if gives_boxes(graph, shapes):
        return DETECTOR
    if wide and all(_is_mask(shape, picture) for shape in wide.values()):
        return SEGMENTER
    # A backbone ends in a block or a normalisation, and a detector in layers of its own or in decoding them.
    maps = [value for value, shape in wide.items() if len(shape) >= 3]
    tables = [node for value in wide if value not in maps and (node := value.producer())]
    has_heads = bool(maps) and all(_comes_from_heads(value, data) for value in maps)
    return DETECTOR if has_heads or any(node.op_type not in _ENDS_OF_TOKENS for node in tables) else EMBEDDING


def _of_one_image(graph: ir.Graph, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """Each output's shape without its batch axis, which some lack."""
    batch = shapes[name_of(graph.inputs[0])][:1]
    own = {name: shapes[name] for name in map(name_of, graph.outputs) if name in shapes}
    return {name: shape[shape[:1] == batch :] for name, shape in own.items()}


def _comes_from_heads(value: ir.Value, data: Collection[ir.Value]) -> bool:
    """Whether it is layers' own outputs, perhaps made into probabilities, rearranged and joined."""
    node = value.producer()
    if node is not None and node.op_type in _AFTER_HEADS:
        return all(_comes_from_heads(each, data) for each in data_operands(node, data))
    return last_linear(value, data) is not None


def _is_mask(shape: Shape, picture: list[int]) -> bool:
    """Whether two neighbouring axes are the picture's, or nearly as fine."""
    steps = range(1, _COARSEST_MASK + 1)
    sizes = [[-(-side // step) for side in picture] for step in steps]
    return any(sorted(shape[axis : axis + 2]) in sizes for axis in range(len(shape) - 1))
