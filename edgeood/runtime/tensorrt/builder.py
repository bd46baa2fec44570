"""Building a TensorRT engine. What differs between versions is found by asking the library, not by its number."""

import json
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from edgeood.batching import is_one_at_a_time, ragged_outputs
from edgeood.detection.further_inputs import further_inputs
from edgeood.errors import EdgeoodError, some_of
from edgeood.graph.core import io
from edgeood.graph.core.builder import Builder, prune
from edgeood.graph.normalise.opset import expand_layer_norms
from edgeood.names import MAX_BATCH
from edgeood.precision.engine_form import engine_form, engine_type, with_types
from edgeood.runtime.tensorrt import cuda, library
from edgeood.runtime.tensorrt.engine import GRAPH_TYPES_KEY, EngineRuntime
from edgeood.runtime.tensorrt.weak_typing import follow_graph_types


@dataclass(frozen=True)
class Engine:
    plan: bytes
    timing_cache: bytes
    metadata: dict[str, str]  # the graph's, and what running the engine takes besides


def build_engine(
    model: ir.Model, gpu: int | None, *, opt_batch: int = 1, max_batch: int = MAX_BATCH, timing_cache: bytes = b""
) -> Engine:
    """Only TensorRT-RTX can build with no `gpu`."""
    batches = (1, *batch_limits(model, opt_batch, max_batch))
    types = {
        value.name: value.dtype.numpy().name
        for value in model.graph.outputs
        if engine_type(value) != value.dtype and value.dtype
    }
    metadata, model = model.metadata_props | {GRAPH_TYPES_KEY: json.dumps(types)}, engine_form(model)
    if ragged := [value.name for value in model.graph.outputs if value.name in ragged_outputs(model.metadata_props)]:
        raise EdgeoodError(
            f"An engine's outputs need a fixed size and a row an image, which {some_of(ragged)} cannot have.\n"
            "Export the network without its non-maximum suppression, or with padded outputs. Or use --runtime cuda."
        )
    with nullcontext() if gpu is None else cuda.current(gpu):
        return Engine(*_build(model, gpu, batches, timing_cache), metadata)


def batch_limits(model: ir.Model, opt_batch: int, max_batch: int) -> tuple[int, int]:
    if not 1 <= opt_batch <= max_batch:
        raise EdgeoodError(f"--opt-batch ({opt_batch}) must be between 1 and --max-batch ({max_batch}).")
    return (1, 1) if is_one_at_a_time(model.metadata_props) else (opt_batch, max_batch)


def require_builder(gpu: int | None) -> None:
    """Build one layer and load it. TensorRT-RTX builds even on a GPU that it cannot run on, such as an H200."""
    op = Builder.empty()
    op.output("output", op.Relu(op.input("input", [1])), 1)
    engine = build_engine(op.model, gpu, max_batch=1)
    if gpu is not None:
        EngineRuntime(engine.plan, gpu)


def _build(model: ir.Model, gpu: int | None, batches: tuple[int, int, int], timing_cache: bytes) -> tuple[bytes, bytes]:
    """The plan and the timing cache."""
    trt = library.tensorrt()
    logger = library.logger()
    try:
        builder = trt.Builder(logger)
    except (TypeError, RuntimeError) as error:  # how the bindings report that CUDA did not start
        cure = "\nRun `edgeood build OUT` on the machine with the GPU." if gpu is None else ""
        raise _failure("TensorRT cannot start", gpu, cure) from error
    flags = trt.NetworkDefinitionCreationFlag
    # TensorRT 10 is strongly typed on request, 11 and RTX always are, and 8 cannot be.
    flag = getattr(flags, "STRONGLY_TYPED", None)
    weakly_typed = flag is None and hasattr(trt.BuilderFlag, "FP16")
    flag = flags.EXPLICIT_BATCH if weakly_typed else flag
    network = builder.create_network(0 if flag is None else 1 << int(flag))
    parser = trt.OnnxParser(network, logger)  # it owns the weights, so it must outlive the build

    if not parser.supports_operator("LayerNormalization"):
        model = prune(expand_layer_norms(model))
    with io.on_disk(model) as path:
        if not parser.parse_from_file(str(path)):
            reason = parser.get_error(0) if parser.num_errors else "no reason given"
            raise EdgeoodError(f"TensorRT cannot read this graph: {reason}\nUse a newer TensorRT, or --runtime cuda.")

    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # it would round the score's products to 10 bits
    if hasattr(trt.BuilderFlag, "REQUIRE_USER_ALLOCATION"):  # without it, TensorRT-RTX cannot be in a CUDA graph
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
    if weakly_typed:
        follow_graph_types(trt, network, config, with_types(model))
    profile = builder.create_optimization_profile()
    whole = {each.name for each in further_inputs(model.metadata_props) if not each.has_batch_axis}
    for source in map(network.get_input, range(network.num_inputs)):
        if source.name not in whole:
            profile.set_shape(source.name, *((batch, *tuple(source.shape)[1:]) for batch in batches))
    config.add_optimization_profile(profile)
    cache = _attach_timing_cache(config, timing_cache)

    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise _failure("TensorRT could not build the engine", gpu, "\nIf memory ran out, lower --max-batch.")
    return bytes(plan), bytes(cache.serialize())


def _attach_timing_cache(config: Any, stored: bytes) -> Any:
    cache = config.create_timing_cache(stored)
    if cache is None or not config.set_timing_cache(cache, ignore_mismatch=False):  # damaged, or another GPU's
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, ignore_mismatch=False)
    return cache


def _failure(what: str, gpu: int | None, cure: str) -> EdgeoodError:
    advice = "" if gpu is None else cuda.advice_for_older_machines(gpu)
    return EdgeoodError(f"{what}: {library.last_errors()}{advice or cure}")
