"""The classifier at the end of a graph: the linear layer that makes its logits."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir import Node, Value

from edgeood.arrays import Array, Shape
from edgeood.graph.builder import Builder, name_of, prune
from edgeood.graph.flow import LINEAR, RESHAPING, RETYPING, data_operands, data_values
from edgeood.graph.probe import Probe, relative_difference
from edgeood.names import LOGITS

_STORED = frozenset({"Gemm", "MatMul", "Conv"})
_DYNAMIC = frozenset({"MatMulInteger", "ConvInteger", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"})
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


def last_linear(logits: Value, data: Collection[Value], *, averaged: bool = False) -> Node | None:
    """The linear layer that makes the logits, looking through reshapes, constant arithmetic and averaging."""
    node = logits.producer()
    if node is None or node.op_type in LINEAR:
        return node
    sources = [each for each in data_operands(node, data) if not _is_dynamic_scale(each, data)]
    joins_two_heads = node.op_type == "Add" and not averaged
    if node.op_type in RETYPING | RESHAPING | _AVERAGING | _ARITHMETIC and (len(sources) == 1 or joins_two_heads):
        return last_linear(sources[0], data, averaged=averaged or node.op_type in _AVERAGING)
    return None


def read_head(model: ir.Model, embedding: str, inputs: Array) -> Head | None:
    """The weights that turn `embedding` into the logits, or None if no single layer does."""
    node = last_linear(model.graph.outputs[0], data_values(model.graph))
    if node is None or node.op_type not in _STORED | _DYNAMIC:
        return None
    features, logits = (found := Probe(model, [embedding, LOGITS])(inputs))[embedding], found[LOGITS]
    is_stored = node.op_type in _STORED
    weights = _stored_weights(model, node, inputs) if is_stored else _measured_weights(model, embedding, features)
    features, weights = features.reshape(len(inputs), -1).astype(np.float64), weights.astype(np.float64)
    if weights.shape != (features.shape[1], logits.shape[1]):
        return None
    bias = (logits - features @ weights).mean(axis=0)
    if relative_difference(features @ weights + bias, logits) > _HEAD_TOLERANCE:
        return None
    return Head(class_logits(weights).astype(np.float32), class_logits(bias).astype(np.float32))


def layer_input(layer: Node, data: Collection[Value]) -> Value:
    """Before any dynamic quantisation, which belongs to the layer."""
    value = data_operands(layer, data)[0]
    source = value.producer()
    return layer_input(source, data) if source is not None and source.op_type == "DynamicQuantizeLinear" else value


def _stored_weights(model: ir.Model, layer: Node, inputs: Array) -> Array:
    assert layer.inputs[1] is not None
    (weights,) = Probe(model, [name_of(layer.inputs[1])])(inputs[:1]).values()
    weights = weights.reshape(len(weights), -1)
    return np.asarray(weights.T if layer.op_type == "Conv" or layer.attributes.get_int("transB") else weights)


def _measured_weights(model: ir.Model, embedding: str, features: Array) -> Array:
    """From the head's answer to each unit vector, which dynamic quantisation leaves exact."""
    op = Builder(model.clone())
    old, width = op.tensors[embedding], features[0].size
    op.model.graph.inputs.clear()
    del op.model.graph.outputs[1:]
    old.replace_all_uses_with(op.input("features", features.shape[1:], ir.DataType.from_numpy(features.dtype)))
    basis = np.eye(width + 1, width, dtype=features.dtype).reshape(-1, *features.shape[1:])
    answers = Probe(prune(op.model), [LOGITS])(basis)[LOGITS]
    return np.asarray(answers[:-1] - answers[-1])


def _is_dynamic_scale(value: Value, data: Collection[Value]) -> bool:
    node = value.producer()
    if node is not None and node.op_type == "Mul":
        return all(_is_dynamic_scale(each, data) for each in data_operands(node, data))
    return node is not None and node.op_type == "DynamicQuantizeLinear" and value.index() == 1
