"""Reduced precision as part of the graph (casts, Q/DQ), made with ONNX Runtime's converters."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from edgeood.detection.further_inputs import further_inputs
from edgeood.errors import EdgeoodError
from edgeood.graph.core.builder import IR_VERSION, OPSET, Builder, name_of, prune
from edgeood.graph.core.flow import downstream
from edgeood.ort_library import onnxruntime
from edgeood.precision.equalising import SUFFIX, equalise
from edgeood.precision.integer_layers import quantised_nodes
from edgeood.precision.saturation import FULL_STEPS, SAFE_STEPS, without_saturation
from edgeood.precision.weights import (
    Rounding,
    has_weights,
    on_integer_grid,
    output_axis,
    set_weights,
    step_sizes,
    weights_of,
    with_stored_weights,
)


@dataclass(frozen=True)
class Plan:
    """All that is needed to make the same reduced graph again without the images."""

    precision: str = "fp32"
    target: str | None = None
    keep_float: Sequence[str] = ()  # tensors; the layers that touch them stay in float32
    ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)  # of the tensors to quantise
    scales: Mapping[str, Sequence[float]] = field(default_factory=dict)  # that even out tensors' channels first
    taps: Sequence[str] = ()  # tensors that this must leave as they are
    agreement: float | None = None  # top-1, with float32
    weight_steps: int = FULL_STEPS  # either side of zero; a version 1 artifact does not say, and has them all
    residuals: Sequence[str] = ()  # skip connections to quantise, so that TensorRT can fuse their additions

    @property
    def tensors(self) -> set[str]:
        """Those of the float32 network that the plan names."""
        return {name.removesuffix(SUFFIX) for name in (*self.keep_float, *self.ranges, *self.scales)}


def convert(model: ir.Model, plan: Plan, rounding: Rounding = on_integer_grid) -> ir.Model:
    """Tensors keep their names, so taps found on the float32 graph still apply."""
    if plan.precision == "fp32":
        return model
    onnxruntime()  # the converters are parts of it
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)  # the converters write advice to the root logger
    try:
        converted = _to_float16(model, plan) if plan.precision == "fp16" else _to_int8(model, plan, rounding)
    finally:
        logging.disable(previous)
    converted.graph.sort()  # the float16 converter appends its casts at the end
    converted.ir_version = IR_VERSION if converted.opset_imports[""] <= OPSET + 1 else converted.ir_version
    return without_saturation(converted) if plan.target == "cpu" else prune(converted)


def _to_float16(model: ir.Model, plan: Plan) -> ir.Model:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    proto = _typed_proto(model)
    # The converter would declare every weight float16, even those that it leaves alone.
    weights = {tensor.name for tensor in proto.graph.initializer}
    declared = [each for each in proto.graph.value_info if each.name not in weights]
    del proto.graph.value_info[:]
    proto.graph.value_info.extend(declared)
    for each in proto.graph.node:  # ONNX Runtime 1.23's converter leaves the default zero in float32
        if each.op_type == "ConstantOfShape" and not each.attribute:
            each.attribute.append(onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(np.zeros(1, "f4"))))
    further = {each.name: each.follows_frame for each in further_inputs(model.metadata_props)}
    in_pixels = downstream(model.graph, lambda node: further.get(node.outputs[0].name or "", False))  # 11 bits are few
    wide = {*plan.keep_float, *further, *(each.name for each in in_pixels)}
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


def _to_int8(model: ir.Model, plan: Plan, rounding: Rounding) -> ir.Model:
    from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType
    from onnxruntime.quantization.calibrate import TensorsData

    # A tensor that stays in float32 gains nothing from a node that evens it out.
    wanted = {name: scale for name, scale in plan.scales.items() if f"{name}{SUFFIX}" not in plan.keep_float}
    model = equalise(with_stored_weights(model), wanted, plan.taps)
    nodes = quantised_nodes(model, plan.target, {*plan.keep_float, *(plan.scales.keys() - wanted.keys())})
    if not nodes:
        raise EdgeoodError("No layer of this network survives INT8. Use --precision fp16.")
    op = Builder(model)
    layers = list(filter(has_weights, nodes))
    for node in layers:
        set_weights(op, node, rounding(weights_of(node), plan.weight_steps))
    prune(model)
    for_cpu = plan.target == "cpu"
    touched = {name_of(value) for node in nodes for value in (*node.inputs, *node.outputs) if value is not None}
    residuals = [name for name in plan.residuals if name not in plan.keep_float]
    ranges = {
        name: tuple(np.array([bound], np.float32) for bound in plan.ranges[name])
        for name in touched.union(residuals) & plan.ranges.keys()
    }
    kinds = sorted({node.op_type for node in nodes})
    quantiser = QDQQuantizer(
        _typed_proto(model),
        per_channel=True,
        reduce_range=plan.weight_steps == SAFE_STEPS,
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
            "TensorQuantOverrides": dict(_weight_scales(node, plan.weight_steps) for node in layers),
        },
    )
    for name in residuals:
        quantiser.quantize_activation_tensor(name)
    quantiser.quantize_model()
    return ir.serde.deserialize_model(quantiser.model.model)


def _weight_scales(node: ir.Node, steps: int) -> tuple[str, list[dict[str, Any]]]:
    """The scales that the quantiser would find for the node's weights. It is slow at that, going output by output."""
    assert node.inputs[1] is not None
    sizes, axis = step_sizes(weights_of(node), steps).ravel(), output_axis(node)
    scales = np.where(sizes < np.finfo(np.float32).tiny, 1, sizes)
    return name_of(node.inputs[1]), [{"axis": axis, "scale": scale, "zero_point": 0} for scale in scales]


def _typed_proto(model: ir.Model) -> onnx.ModelProto:
    return onnx.shape_inference.infer_shapes(ir.to_proto(model))
