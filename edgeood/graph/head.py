"""The classifier at the end of a graph: which output holds the logits, and which linear layer makes them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir import Node, Value

from edgeood.arrays import Array, Shape
from edgeood.errors import EdgeoodError
from edgeood.graph.builder import name_of
from edgeood.graph.flow import LINEAR, RESHAPING, RETYPING, data_operands, data_values
from edgeood.graph.probe import Probe, relative_difference
from edgeood.names import LOGITS

_SQUASHING = frozenset({"Softmax", "LogSoftmax", "Sigmoid", "QLinearSoftmax"})
_AVERAGING = frozenset({"GlobalAveragePool", "AveragePool", "ReduceMean", "QLinearGlobalAveragePool"})
_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "BatchNormalization", "QLinearAdd"})
_HEAD_TOLERANCE = 0.02  # of the logits' range; float16 stays below it, and a further layer does not

# A single logit x stands for the two logits (-x/2, x/2), whose softmax is its sigmoid.
BINARY = np.array([-0.5, 0.5], np.float32)


def class_logits(logits: Array) -> Array:
    return logits * BINARY if logits.shape[-1] == 1 else logits


@dataclass(frozen=True)
class Head:
    """logits = embedding @ weights + bias."""

    weights: Array
    bias: Array


def is_vector(shape: Shape) -> bool:
    """Whether one image's `shape` is that of a vector, perhaps with axes of length 1 around it."""
    return sum(size > 1 for size in shape) <= 1


def find_logits(
    graph: ir.Graph, shapes: Mapping[str, Shape], batch: int, wanted: str | None, *, trusted: bool
) -> Value:
    """The class scores before any final softmax or sigmoid.

    Scores that do not come straight from a linear layer look the same as the pooled features of a network without a
    head, so they are accepted only if the caller has class names for them (`trusted`) or names the output.
    """
    data = data_values(graph)
    outputs = {name_of(value): value for value in graph.outputs if value in data and value.name in shapes}
    listing = ", ".join(f"{name} {list(shapes[name])}" for name in outputs)
    if wanted is not None and wanted not in outputs:
        raise EdgeoodError(f"The model has no output named {wanted!r}. Give --logits one of: {listing}.")
    vectors = {
        name: _before_squashing(value, data)
        for name, value in outputs.items()
        if wanted in (None, name) and is_vector(shapes[name][1:] if shapes[name][:1] == (batch,) else shapes[name])
    }
    if not vectors:
        raise EdgeoodError(
            f"No output holds one score per class and image: {listing}. This looks like a detector, a segmenter or "
            "a backbone.\nedgeood needs a classifier, with an output of shape [batch, classes]."
        )
    scores = {name: value for name, value in vectors.items() if last_linear(value, data) is not None}
    if not scores and not trusted and wanted is None:
        raise EdgeoodError(
            f"The model has no classifier head: its output ({listing}) comes from pooling or normalisation, not from "
            "a linear layer.\nExport it with its head. If these are class scores, as in SqueezeNet, name them with "
            "--classes."
        )
    scores = scores or vectors
    if LOGITS in scores and len(set(scores.values())) > 1:
        return scores[LOGITS]
    if len(set(scores.values())) > 1:
        raise EdgeoodError(f"Several outputs could be the logits: {', '.join(scores)}.\nName one with --logits.")
    return next(iter(scores.values()))


def last_linear(logits: Value, data: Collection[Value], *, averaged: bool = False) -> Node | None:
    """The linear layer that makes the logits, looking through reshapes, constant arithmetic and averaging."""
    node = logits.producer()
    if node is None or node.op_type in LINEAR:
        return node
    sources = data_operands(node, data)
    joins_two_heads = node.op_type == "Add" and not averaged
    if node.op_type in RETYPING | RESHAPING | _AVERAGING | _ARITHMETIC and (len(sources) == 1 or joins_two_heads):
        return last_linear(sources[0], data, averaged=averaged or node.op_type in _AVERAGING)
    return None


def read_head(model: ir.Model, embedding: str, inputs: Array) -> Head | None:
    """The weights that turn `embedding` into the logits, or None if no single float layer does."""
    node = last_linear(model.graph.outputs[0], data_values(model.graph))
    if node is None or node.op_type not in ("Gemm", "MatMul", "Conv") or node.inputs[1] is None:
        return None
    found = Probe(model, [embedding, name_of(node.inputs[1]), LOGITS])(inputs)
    features, weights, logits = (
        found[name].astype(np.float64) for name in (embedding, name_of(node.inputs[1]), LOGITS)
    )
    features, weights = features.reshape(len(inputs), -1), weights.reshape(len(weights), -1)
    if node.op_type == "Conv" or node.attributes.get_int("transB"):
        weights = weights.T
    if weights.shape != (features.shape[1], logits.shape[1]):
        return None
    bias = (logits - features @ weights).mean(axis=0)
    if relative_difference(features @ weights + bias, logits) > _HEAD_TOLERANCE:
        return None
    return Head(class_logits(weights).astype(np.float32), class_logits(bias).astype(np.float32))


def _before_squashing(output: Value, data: Collection[Value]) -> Value:
    value = output
    while (node := value.producer()) is not None and node.op_type in RETYPING | RESHAPING | _SQUASHING:
        value = data_operands(node, data)[0]
        if node.op_type in _SQUASHING:
            return _before_squashing(value, data)
    return output
