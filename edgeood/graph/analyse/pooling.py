"""Reducing a tap to one float32 vector an image, in the way that costs the runtime least."""

from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir import Value

from edgeood.graph.analyse.taps import Tap
from edgeood.graph.core.builder import Builder
from edgeood.graph.core.flow import RESHAPING

# Where each operator that makes integers takes its output's scale and zero point.
_OUTPUT_SCALE = {"QuantizeLinear": 1, "QLinearGlobalAveragePool": 3, "QLinearAveragePool": 3, "QLinearConcat": 0}
_OUTPUT_SCALE |= dict.fromkeys(["QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"], 6) | {"QGemm": 7}
_OUTPUT_SCALE |= dict.fromkeys(["QLinearSigmoid", "QLinearLeakyRelu"], 3)

_RANK = "edgeood.pooled_rank"  # marks a map that is pooled to one position
_MOST_AVERAGED = 100_000  # values of a map
_THINNED_SIDE = 14  # positions; their mean is close enough to that of all


def activations(op: Builder, tap: Tap) -> Value:
    """The tap as the next layer sees it, in the network's own float type."""
    value = op.tensors[tap.tensor]
    readers = value.consumers()
    # Reading a tensor before it is quantised would stop the runtime from fusing the layer that makes it.
    if readers and all(reader.op_type == "QuantizeLinear" for reader in readers) and not value.is_graph_output():
        value = readers[0].outputs[0]
        restored = [node for node in value.consumers() if node.op_type == "DequantizeLinear"]
        value = restored[0].outputs[0] if restored else value
    value = dequantised(op, value)
    return value if value.dtype in (None, ir.DataType.FLOAT, ir.DataType.FLOAT16) else op.float32(value)  # to be pooled


def dequantised(op: Builder, value: Value) -> Value:
    node = value.producer()
    while node is not None and node.op_type in RESHAPING | {"MaxPool", "Transpose"} and node.inputs[0] is not None:
        node = node.inputs[0].producer()
    if node is None or node.op_type not in _OUTPUT_SCALE:
        return value
    first = _OUTPUT_SCALE[node.op_type]
    parameters = node.inputs[first : first + 2]
    return op.DequantizeLinear(value, *parameters) if parameters else value


def pool(op: Builder, tap: Tap) -> Value:
    """The class token, or each channel's maximum."""
    value = source = activations(op, tap)
    producer = value.producer()
    if tap.token is not None:
        value = op.Gather(value, tap.token, axis=1)
    elif tap.positions > 1 and tap.channel_axis > 1:
        value = op.ReduceMax(value, axes=tap.position_axes, keepdims=0)
    elif tap.positions > 1 and len(tap.shape) == 3 and producer and producer.op_type == "DequantizeLinear":
        value = op.Flatten(_max_pool(op, value, kernel_shape=list(tap.shape[1:])))
    elif tap.positions > 1:
        # ReduceMax would pull the tensor out of ONNX Runtime's blocked layout.
        return _flatten_pool(op, op.GlobalMaxPool(value), tap)
    elif len(tap.shape) > 1:
        value = op.Flatten(value)
    return value if source.dtype == ir.DataType.FLOAT else op.float32(value)


def average(op: Builder, tap: Tap) -> Value:
    """Each channel's mean. A large map is thinned first, since reading it whole would cost as much as a layer."""
    value = activations(op, tap)
    if tap.channel_axis > 1:
        return op.float32(op.ReduceMean(value, axes=tap.position_axes, keepdims=0))
    if len(tap.shape) == 3 and tap.channels * tap.positions > _MOST_AVERAGED:
        strides = [max(1, side // _THINNED_SIDE) for side in tap.shape[1:]]
        value = _max_pool(op, value, kernel_shape=[1, 1], strides=strides)
    return _flatten_pool(op, op.GlobalAveragePool(value), tap)


def join_pooled(op: Builder, vectors: Sequence[Value]) -> Value:
    """Pooled maps are joined before they are flattened, which saves a Flatten and a change of layout for each."""
    maps = [source for each in vectors if (source := _flattened_pool(each)) is not None]
    are_alike = len(maps) == len(vectors) > 1 and len({each.meta[_RANK] for each in maps}) == 1
    return op.Flatten(op.join(maps)) if are_alike else op.join(vectors)


def _flatten_pool(op: Builder, pooled: Value, tap: Tap) -> Value:
    pooled = op.float32(pooled)  # runtimes drop a cast that changes nothing
    pooled.meta[_RANK] = len(tap.shape)
    return op.Flatten(pooled)


def _flattened_pool(vector: Value) -> Value | None:
    node = vector.producer()
    source = node.inputs[0] if node is not None and node.op_type == "Flatten" else None
    return source if source is not None and _RANK in source.meta else None


def _max_pool(op: Builder, value: Value, **window: list[int]) -> Value:
    """Runtimes pool the integers themselves when a MaxPool sits between nodes of one scale."""
    producer = value.producer()
    if producer is None or producer.op_type != "DequantizeLinear":
        return op.MaxPool(value, **window)
    integers, *parameters = producer.inputs
    pooled = op.MaxPool(op.DequantizeLinear(integers, *parameters), **window)
    return op.DequantizeLinear(op.QuantizeLinear(pooled, *parameters), *parameters)
