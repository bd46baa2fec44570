"""Building a TensorRT engine. What differs between versions is found by asking the library, not by its number."""

from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from edgeood.errors import EdgeoodError
from edgeood.graph import io
from edgeood.graph.builder import prune
from edgeood.graph.engine_form import engine_form
from edgeood.graph.opset import expand_layer_norms
from edgeood.runtime import nvidia

MAX_BATCH = 32


@dataclass(frozen=True)
class Engine:
    plan: bytes
    timing_cache: bytes


def build_engine(
    model: ir.Model, *, opt_batch: int = 1, max_batch: int = MAX_BATCH, timing_cache: bytes = b""
) -> Engine:
    if not 1 <= opt_batch <= max_batch:
        raise EdgeoodError(f"--opt-batch ({opt_batch}) must be between 1 and --max-batch ({max_batch}).")
    trt = nvidia.tensorrt()
    try:
        builder = trt.Builder(nvidia.logger())
    except (TypeError, RuntimeError) as error:  # how the bindings report that CUDA did not start
        raise EdgeoodError("TensorRT cannot start. Run `edgeood build OUT` on the machine with the GPU.") from error
    flags = trt.NetworkDefinitionCreationFlag
    # TensorRT 10 is strongly typed on request, 11 and RTX always are, and 8 cannot be.
    flag = getattr(flags, "STRONGLY_TYPED", None)
    weakly_typed = flag is None and hasattr(trt.BuilderFlag, "FP16")
    flag = flags.EXPLICIT_BATCH if weakly_typed else flag
    network = builder.create_network(0 if flag is None else 1 << int(flag))
    parser = trt.OnnxParser(network, nvidia.logger())

    model = engine_form(model)
    if not parser.supports_operator("LayerNormalization"):
        model = expand_layer_norms(model)
    with io.on_disk(prune(model)) as path:
        if not parser.parse_from_file(str(path)):
            reason = parser.get_error(0) if parser.num_errors else "no reason given"
            raise EdgeoodError(f"TensorRT cannot read this graph: {reason}\nUse a newer TensorRT, or --runtime cuda.")

    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # it would round the score's products to 10 bits
    if hasattr(trt.BuilderFlag, "REQUIRE_USER_ALLOCATION"):  # without it, TensorRT-RTX cannot be in a CUDA graph
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
    if weakly_typed:
        _follow_graph_types(trt, network, config, model)
    source = network.get_input(0)
    profile = builder.create_optimization_profile()
    profile.set_shape(source.name, *((batch, *tuple(source.shape)[1:]) for batch in (1, opt_batch, max_batch)))
    config.add_optimization_profile(profile)
    cache = config.create_timing_cache(timing_cache)
    if cache is None or not config.set_timing_cache(cache, ignore_mismatch=False):  # damaged, or another GPU's
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, ignore_mismatch=False)

    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise EdgeoodError(
            "TensorRT could not build the engine; its reason is above. If memory ran out, lower --max-batch."
        )
    return Engine(bytes(plan), bytes(cache.serialize()))


def _follow_graph_types(trt: Any, network: Any, config: Any, model: ir.Model) -> None:
    """TensorRT 8 needs leave to use reduced precision, and would then take it for every layer."""
    weights = [value.const_value for value in model.graph.initializers.values() if value.const_value is not None]
    if any(node.op_type == "DequantizeLinear" for node in model.graph):
        config.set_flag(trt.BuilderFlag.INT8)
    if not any(tensor.dtype == ir.DataType.FLOAT16 for tensor in weights):
        return
    config.set_flag(trt.BuilderFlag.FP16)
    config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    wide, is_wide = float32_nodes(model), False
    for layer in (network.get_layer(index) for index in range(network.num_layers)):
        # The parser's helper layers have no name from the graph, but they come in order.
        is_wide = layer.name in wide or (is_wide and layer.name.startswith("(Unnamed"))
        tensors = [layer.get_output(0), *(layer.get_input(index) for index in range(layer.num_inputs))]
        if is_wide and all(each is None or each.dtype == trt.float32 for each in tensors):
            layer.precision = trt.float32
            layer.set_output_type(0, trt.float32)


def float32_nodes(model: ir.Model) -> set[str | None]:
    """The score's nodes, and those of the network that would overflow float16."""
    return {
        node.name
        for node in model.graph
        if not any(each is not None and each.dtype == ir.DataType.FLOAT16 for each in (*node.inputs, *node.outputs))
    }
