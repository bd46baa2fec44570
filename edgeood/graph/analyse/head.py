"""The classifier at the end of a graph: the linear layer that makes its logits."""

from collections.abc import Collection
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import Node, Value

from edgeood.arrays import Array, Shape
from edgeood.batching import is_one_at_a_time
from edgeood.graph.core.builder import Builder, constant_of, name_of, prune, replace
from edgeood.graph.core.flow import LINEAR, RESHAPING, RETYPING, data_operands, data_values, is_reduced
from edgeood.graph.core.probe import GraphRunError, Probe, relative_difference
from edgeood.names import LOGITS

_STORED = frozenset({"Gemm", "MatMul", "Conv"})
_DYNAMIC = frozenset({"MatMulInteger", "ConvInteger", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"})
_STATIC = {"QLinearMatMul": "MatMul", "QGemm": "Gemm", "QLinearConv": "Conv", "QLinearAdd": "Add"}
_BIAS_AT = {"QGemm": 6, "QLinearConv": 8}
_WIDEST_MEASURED = 8192  # features; the memory grows with the square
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
    if node is None or node.op_type not in _STORED | _DYNAMIC | _STATIC.keys():
        return None
    stored = [name_of(each) for each in node.inputs[1:2] if each is not None and node.op_type in _STORED]
    found = Probe(model, [embedding, LOGITS, *stored])(inputs)
    shape, logits = found[embedding].shape[1:], found[LOGITS]
    runs = len(inputs) if is_one_at_a_time(model.metadata_props) else 1  # each gives the weights again
    head = _stored_head(node, np.split(found[stored[0]], runs)[0], found[embedding], logits) if stored else None
    if head is None and is_reduced(model.graph):  # its logits may be clipped, and its weights are integers
        head = _measured_head(model, embedding, shape, found[embedding].dtype)
    return head and Head(*(class_logits(each).astype(np.float32) for each in (head.weights, head.bias)))


def layer_input(layer: Node, data: Collection[Value]) -> Value:
    """Before any dynamic quantisation, which belongs to the layer."""
    value = data_operands(layer, data)[0]
    source = value.producer()
    return layer_input(source, data) if source is not None and source.op_type == "DynamicQuantizeLinear" else value


def _stored_head(layer: Node, stored: Array, features: Array, logits: Array) -> Head | None:
    weights = stored.reshape(len(stored), -1).astype(np.float64)
    weights = weights.T if layer.op_type == "Conv" or layer.attributes.get_int("transB") else weights
    features = features.reshape(len(features), -1).astype(np.float64)
    if weights.shape != (features.shape[1], logits.shape[1]):
        return None
    bias = (logits - features @ weights).mean(axis=0)
    return Head(weights, bias) if relative_difference(features @ weights + bias, logits) <= _HEAD_TOLERANCE else None


def _measured_head(model: ir.Model, embedding: str, shape: Shape, dtype: Any) -> Head | None:
    """From its answer to zero and to each unit vector. Dynamic quantisation leaves those exact; static is taken out."""
    if (width := prod(shape)) > _WIDEST_MEASURED:
        return None
    dtype = dtype if dtype.kind == "f" else np.dtype(np.float32)
    op = Builder(model.clone())
    op.model.metadata_props.clear()  # the head takes any batch
    op.model.graph.inputs.clear()
    del op.model.graph.outputs[1:]
    op.tensors[embedding].replace_all_uses_with(op.input("features", shape, ir.DataType.from_numpy(dtype)))
    data = data_values(prune(op.model).graph)
    for node in [node for node in op.model.graph if node.outputs[0] in data]:
        _without_rounding(op, node)
    op.model.graph.sort()
    for node in op.model.graph:
        for value in node.outputs:
            value.type = value.shape = None
    basis = np.eye(width + 1, width, dtype=dtype).reshape(-1, *shape)
    try:
        answers = Probe(prune(op.model), [LOGITS])(basis)[LOGITS]
    except GraphRunError:
        return None
    return Head(answers[:-1] - answers[-1], answers[-1]) if len(answers) == len(basis) else None


def _without_rounding(op: Builder, node: Node) -> None:
    """Make a statically quantised node take and give floats."""
    inputs = [*node.inputs, *[None] * 9]
    if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
        value = op.Identity(inputs[0])
    elif node.op_type in _STATIC:
        first, second = (inputs[3:6], inputs[:3]) if constant_of(inputs[0]) is not None else (inputs[:3], inputs[3:6])
        axis = 0 if node.op_type == "QLinearConv" or node.attributes.get_int("transB") else -1
        operands = [first[0], op.DequantizeLinear(*second, axis=axis)]
        if (bias := inputs[_BIAS_AT.get(node.op_type, -1)]) is not None:
            operands.append(op.Mul(op.float32(bias), op.Mul(first[1], second[1])))
        value = op.like(node, *operands, op_type=_STATIC[node.op_type])
    else:
        return
    replace(node, value)


def _is_dynamic_scale(value: Value, data: Collection[Value]) -> bool:
    node = value.producer()
    if node is not None and node.op_type == "Mul":
        return all(_is_dynamic_scale(each, data) for each in data_operands(node, data))
    return node is not None and node.op_type == "DynamicQuantizeLinear" and value.index() == 1
