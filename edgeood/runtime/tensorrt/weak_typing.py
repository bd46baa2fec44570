"""Making TensorRT 8 follow a graph's types. It needs leave to use float16, and would then take it for any layer."""

from typing import Any

import onnx_ir as ir


def follow_graph_types(trt: Any, network: Any, config: Any, model: ir.Model) -> None:
    weights = [value.const_value for value in model.graph.initializers.values() if value.const_value is not None]
    if any(node.op_type == "DequantizeLinear" for node in model.graph):
        config.set_flag(trt.BuilderFlag.INT8)
    if not any(tensor.dtype == ir.DataType.FLOAT16 for tensor in weights):
        return
    config.set_flag(trt.BuilderFlag.FP16)
    config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    for layer in float32_layers(network, model):
        # A layer that computes shapes or indices alone must keep its integer precision.
        computed = _inputs(layer) or _outputs(layer)
        if layer.type != trt.LayerType.SHAPE and any(each.dtype == trt.float32 for each in computed):
            layer.precision = trt.float32
        for index, tensor in enumerate(_outputs(layer)):
            if tensor.dtype == trt.float32:
                layer.set_output_type(index, trt.float32)


def float32_layers(network: Any, model: ir.Model) -> list[Any]:
    """The layers that the parser made for the score's nodes, and for those that would overflow float16.

    Layers are named after a node, a node and a number, a weight, or nothing, so their names do not tell. A node's
    outputs do keep theirs, and any other layer belongs to the node whose output it leads to.
    """
    is_wide = {value.name: _is_float32(node) for node in model.graph.all_nodes() for value in node.outputs}
    needed_wide: set[str] = set()
    layers = []
    for layer in (network.get_layer(index) for index in reversed(range(network.num_layers))):
        if any(is_wide.get(tensor.name, tensor.name in needed_wide) for tensor in _outputs(layer)):
            layers.append(layer)
            needed_wide.update(tensor.name for tensor in _inputs(layer))
    return layers


def _is_float32(node: ir.Node) -> bool:
    return not any(each is not None and each.dtype == ir.DataType.FLOAT16 for each in (*node.inputs, *node.outputs))


def _inputs(layer: Any) -> list[Any]:
    return [tensor for index in range(layer.num_inputs) if (tensor := layer.get_input(index)) is not None]


def _outputs(layer: Any) -> list[Any]:
    return [layer.get_output(index) for index in range(layer.num_outputs)]
