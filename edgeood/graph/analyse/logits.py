"""Finding a classifier's logits behind whatever turns them into probabilities, percentages, ranks or labels."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod

import onnx_ir as ir
from onnx_ir import Value
from scipy import special

from edgeood.arrays import Array, Shape
from edgeood.errors import EdgeoodError
from edgeood.graph.analyse.head import is_vector, last_linear
from edgeood.graph.core.builder import name_of
from edgeood.graph.core.flow import LINEAR, RESHAPING, RETYPING, Segment, data_operands, data_values, segments
from edgeood.graph.core.probe import Probe, relative_difference
from edgeood.graph.core.zip_maps import STAND_IN
from edgeood.names import LOGITS

_SOFTMAXES = frozenset({"Softmax", "LogSoftmax", "QLinearSoftmax"})
_SIGMOIDS = frozenset({"Sigmoid", "QLinearSigmoid"})
_DECIDING = frozenset({"ArgMax", "TopK", "Hardmax", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
# What a hand-written tail may compute, and whether each class then stands alone.
_SQUASHES: list[tuple[Callable[[Array], Array], bool]] = [
    (partial(special.softmax, axis=1), False),
    (partial(special.log_softmax, axis=1), False),
    (special.expit, True),
]
_UNITS = (1, 100)  # shares and percentages
_TOLERANCE = 0.01  # float16 stays below it
_ANOMALY_NAME = re.compile("anomal(y|ies)_?(map|score)|^pred_(score|mask)s?$", re.IGNORECASE)
_EMBEDDING_NAME = re.compile("embed|feature|descriptor", re.IGNORECASE)


@dataclass(frozen=True)
class Scores:
    tensor: str
    are_independent: bool = False  # whether each goes through a sigmoid of its own
    are_evident: bool = True  # false if they could as well be an embedding


@dataclass(frozen=True)
class Sought:
    """What is known of the logits before the graph is looked at."""

    output: str | None = None  # the one that they lead to
    exist: bool = False  # whether the model is said to be a classifier, or has class names
    past_any_tail: bool = True  # version 1 saw past Softmax and Sigmoid nodes alone, and its calibrations hold to that


def find_logits(model: ir.Model, shapes: Mapping[str, Shape], sample: Array, sought: Sought) -> Scores | None:
    """None if the model has no classifier. `shapes` were taken on the batch `sample`."""
    data = data_values(model.graph)
    outputs = {name_of(value): value for value in model.graph.outputs if value in data}
    listing = ", ".join(f"{name} {list(shapes.get(name, ()))}" for name in outputs)
    if sought.output is not None and sought.output not in outputs:
        raise EdgeoodError(f"The model has no output named {sought.output!r}. Give --logits one of: {listing}.")
    vectors = {name for name, shape in shapes.items() if is_vector(shape[1:] if shape[:1] == (len(sample),) else shape)}
    behind = partial(_behind, model, data, shapes, vectors, sample, sought)
    found = {name: each for name in outputs if sought.output in (None, name) and (each := behind(outputs[name]))}
    if not found and sought.output is not None:
        raise EdgeoodError(f"No class scores lead to {sought.output!r}. Give --logits another of: {listing}.")
    is_anomaly_score = partial(_is_anomaly_score, model.graph, data, shapes, len(sample))
    evident = {name: each for name, each in found.items() if each.are_evident and not is_anomaly_score(each.tensor)}
    found = evident or (found if sought.exist or sought.output else {})
    if len({each.tensor for each in found.values()}) > 1 and LOGITS not in found:
        raise EdgeoodError(
            f"Several outputs could be the logits: {', '.join(found)}.\n"
            "Name one with --logits or, if the model is no classifier, say what it is with --kind."
        )
    if not found:
        return None
    tensor = found.get(LOGITS, next(iter(found.values()))).tensor
    return Scores(tensor, any(each.are_independent for each in found.values() if each.tensor == tensor))


def _is_anomaly_score(
    graph: ir.Graph, data: Collection[Value], shapes: Mapping[str, Shape], batch: int, tensor: str
) -> bool:
    """One number an image, in a model whose outputs are named so, or that sums it up from a map which it also gives."""
    if prod(shapes[tensor]) != batch:
        return False
    head = last_linear(ir.convenience.create_value_mapping(graph)[tensor], data)
    is_from_a_map = head is None or not is_vector(shapes[name_of(head.outputs[0])][1:])
    outputs = list(map(name_of, graph.outputs))
    gives_a_map = any(not is_vector(shapes.get(name, ())[1:]) for name in outputs)
    return any(map(_ANOMALY_NAME.search, outputs)) or (is_from_a_map and gives_a_map)


def _behind(
    model: ir.Model,
    data: Collection[Value],
    shapes: Mapping[str, Shape],
    vectors: Collection[str],
    sample: Array,
    sought: Sought,
    output: Value,
) -> Scores | None:
    tail = _tail(segments(model.graph, output), vectors, data)
    cuts = [segment.end for segment in tail if segment.end.name in vectors]
    linear = [each for each in cuts if _is_from_a_head(each, data, vectors, shapes, sought)]
    for segment in tail[1:]:
        if segment.start in cuts and len(segment.nodes) == 1 and segment.nodes[0].op_type in _SOFTMAXES | _SIGMOIDS:
            squashed = Scores(name_of(segment.start), segment.nodes[0].op_type in _SIGMOIDS)
            if sought.past_any_tail or _only_moves(tail[tail.index(segment) + 1 :]):
                return squashed
    if sought.past_any_tail and output not in linear and cuts:
        if matched := _matched_by_value(model, sample, shapes, cuts, [*reversed(linear), *cuts]):
            return matched
        deciding = [each.start for each in tail if any(map(_decides, each.nodes))]
        # One number that is held against a threshold, and comes from no head, is a score of some other kind.
        if deciding and (linear or (deciding[0] in cuts and prod(shapes[name_of(deciding[0])]) > len(sample))):
            return Scores(name_of(linear[-1] if linear else deciding[0]))
    if output.name not in vectors:
        return None
    return Scores(name_of(output), are_evident=output in linear and not _EMBEDDING_NAME.search(name_of(output)))


def _tail(path: Sequence[Segment], vectors: Collection[str], data: Collection[Value]) -> list[Segment]:
    """From the last layer on. One that merges a softmax's classes into groups is a part of the tail."""
    for index in reversed(range(len(path))):
        is_merging = index and path[index].start.name in vectors and path[index - 1].nodes[-1].op_type == "Softmax"
        layers = [node for node in path[index].nodes if node.op_type in LINEAR]
        sums_exponentials = all(_reads_exponentials(node, data) for node in layers)
        if layers and not is_merging and not sums_exponentials:
            return list(path[index:])
    return list(path)


def _decides(node: ir.Node) -> bool:
    return node.op_type in _DECIDING or (node.name or "").startswith(STAND_IN)


def _reads_exponentials(node: ir.Node, data: Collection[Value]) -> bool:
    source = data_operands(node, data)[0].producer()
    return source is not None and source.op_type == "Exp"


def _is_from_a_head(
    value: Value, data: Collection[Value], vectors: Collection[str], shapes: Mapping[str, Shape], sought: Sought
) -> bool:
    """A map that is merely flattened is a detector's or a segmenter's, unless classes are known."""
    node = last_linear(value, data)
    if node is None or node.outputs[0].name in vectors or sought.exist:
        return node is not None
    return max(shapes[name_of(value)], default=1) in shapes.get(name_of(node.outputs[0]), ())


def _only_moves(path: Sequence[Segment]) -> bool:
    return all(node.op_type in RETYPING | RESHAPING | _SOFTMAXES | _SIGMOIDS for each in path for node in each.nodes)


def _matched_by_value(
    model: ir.Model, sample: Array, shapes: Mapping[str, Shape], cuts: Sequence[Value], candidates: Sequence[Value]
) -> Scores | None:
    """The first candidate whose softmax or sigmoid a later tensor holds, however that is spelled."""
    found = Probe(model, map(name_of, cuts))(sample)
    values = {
        each: found[name_of(each)].astype(float).reshape(len(sample), -1)
        for each in cuts
        if found[name_of(each)].dtype.kind == "f" and found[name_of(each)].size >= len(sample)
    }
    for candidate in filter(values.__contains__, candidates):
        later = [values[each] for each in cuts[cuts.index(candidate) + 1 :] if each in values]
        for squash, are_independent in _SQUASHES[2 * (values[candidate].shape[1] == 1) :]:
            expected = squash(values[candidate])
            if any(relative_difference(each, unit * expected) <= _TOLERANCE for each in later for unit in _UNITS):
                return Scores(name_of(candidate), are_independent)
    return None
