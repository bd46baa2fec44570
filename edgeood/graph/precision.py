"""Reduced precision as part of the graph (casts, Q/DQ), made with ONNX Runtime's converters."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import Node

from edgeood.errors import EdgeoodError
from edgeood.graph import io
from edgeood.graph.builder import IR_VERSION, OPSET, constant_of, name_of, prune
from edgeood.graph.flow import data_operands, data_values
from edgeood.graph.head import last_linear

# Layers without weights that the CPU runs on integers, when integers are what reaches them.
_FOLLOWERS = frozenset({"Relu", "Clip", "Add", "Concat", "MaxPool", "AveragePool", "GlobalAveragePool"})


@dataclass(frozen=True)
class Plan:
    """All that is needed to make the same reduced graph again without the images."""

    precision: str = "fp32"
    target: str | None = None
    keep_float: Sequence[str] = ()  # tensors; the layers that touch them stay in float32
    ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)  # of the tensors to quantise
    agreement: float | None = None  # top-1, with float32


def convert(model: ir.Model, plan: Plan) -> ir.Model:
    """Tensors keep their names, so taps found on the float32 graph still apply."""
    if plan.precision == "fp32":
        return model
    if io.weight_bytes(model) > io.SINGLE_FILE_LIMIT:
        raise EdgeoodError(
            "ONNX Runtime's converters cannot take a model of over 2 GB. Export it with --precision fp32."
        )
    proto = onnx.shape_inference.infer_shapes(ir.to_proto(model))
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)  # the converters write advice to the root logger
    try:
        converted = _to_float16(proto, plan) if plan.precision == "fp16" else _to_int8(model, proto, plan)
    finally:
        logging.disable(previous)
    converted.graph.sort()  # the float16 converter appends its casts at the end
    converted.ir_version = IR_VERSION if converted.opset_imports[""] <= OPSET + 1 else converted.ir_version
    return prune(converted)


def quantised_nodes(model: ir.Model, target: str | None, keep_float: Collection[str] = ()) -> list[Node]:
    """Convolutions and products with weights, bar the classifier: it is cheap, and every score reads its input."""
    data = data_values(model.graph)
    classifier = last_linear(model.graph.outputs[0], data)
    chosen = []
    integers: set[ir.Value] = set()
    for node in model.graph:
        sources = data_operands(node, data)
        if (
            not sources
            or node is classifier
            or any(name in keep_float for name in quantised_tensors(node, target, data))
        ):
            continue
        has_weights = node.op_type in ("Conv", "MatMul", "Gemm") and constant_of(node.inputs[1]) is not None
        arity = 2 if node.op_type == "Add" else len(sources)
        follows = node.op_type in _FOLLOWERS and integers.issuperset(sources) and len(sources) == arity
        if (has_weights or follows) and not node.outputs[0].is_graph_output():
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


def integer_target(model: ir.Model) -> str | None:
    """`tensorrt` for symmetric int8 Q/DQ, `cpu` for any other quantised graph, None for a float one."""
    nodes = [node for node in model.graph if "Quantize" in node.op_type or node.op_type.startswith("QLinear")]
    if not nodes:
        return None
    zeros = (constant_of(node.inputs[2]) if len(node.inputs) > 2 else None for node in nodes)
    is_symmetric = all(zero is not None and zero.dtype == np.int8 and not zero.any() for zero in zeros)
    return "tensorrt" if is_symmetric and all(node.op_type.endswith("uantizeLinear") for node in nodes) else "cpu"


def _has_integer_output(node: Node, target: str | None) -> bool:
    """TensorRT wants only inputs marked. The CPU's products give floats, and its convolutions must give integers."""
    return target == "cpu" and node.op_type not in ("MatMul", "Gemm")


def _to_float16(proto: onnx.ModelProto, plan: Plan) -> ir.Model:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    # The converter would declare every weight float16, even those that it leaves alone.
    weights = {tensor.name for tensor in proto.graph.initializer}
    declared = [each for each in proto.graph.value_info if each.name not in weights]
    del proto.graph.value_info[:]
    proto.graph.value_info.extend(declared)
    wide = set(plan.keep_float)
    blocked = [node.name for node in proto.graph.node if not wide.isdisjoint([*node.input, *node.output])]
    converted = convert_float_to_float16(proto, keep_io_types=True, disable_shape_infer=True, node_block_list=blocked)
    result = ir.serde.deserialize_model(converted)
    # The converter rounds to float16 between any two layers, even those that it was told to leave in float32.
    for node in list(result.graph):
        narrow = node.outputs[0]
        if node.op_type == "Cast" and narrow.dtype == ir.DataType.FLOAT16 and (source := node.inputs[0]) is not None:
            for reader in narrow.consumers():
                if reader.op_type == "Cast" and reader.attributes.get_int("to") == ir.DataType.FLOAT:
                    reader.replace_input_with(0, source)
            if narrow.name in wide:  # a tap may read it
                source.name, narrow.name = narrow.name, source.name
    return result


def _to_int8(model: ir.Model, proto: onnx.ModelProto, plan: Plan) -> ir.Model:
    from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType
    from onnxruntime.quantization.calibrate import TensorsData

    nodes = quantised_nodes(model, plan.target, set(plan.keep_float))
    if not nodes:
        raise EdgeoodError("No layer of this network survives INT8. Use --precision fp16.")
    for_cpu = plan.target == "cpu"
    touched = {name_of(value) for node in nodes for value in (*node.inputs, *node.outputs) if value is not None}
    ranges = {
        name: tuple(np.array([bound], np.float32) for bound in plan.ranges[name])
        for name in touched & plan.ranges.keys()
    }
    kinds = sorted({node.op_type for node in nodes})
    quantiser = QDQQuantizer(
        proto,
        per_channel=True,
        reduce_range=False,
        weight_qType=QuantType.QInt8,
        activation_qType=QuantType.QUInt8 if for_cpu else QuantType.QInt8,
        tensors_range=TensorsData(CalibrationMethod.MinMax, ranges),
        nodes_to_quantize=[node.name for node in nodes],
        nodes_to_exclude=[],
        op_types_to_quantize=kinds,
        extra_options={
            "ActivationSymmetric": not for_cpu,
            "WeightSymmetric": True,
            "QuantizeBias": for_cpu,
            "OpTypesToExcludeOutputQuantization": ["MatMul", "Gemm"] if for_cpu else kinds,
            "QDQOpTypePerChannelSupportToAxis": {"MatMul": 1},
        },
    )
    quantiser.quantize_model()
    return ir.serde.deserialize_model(quantiser.model.model)
