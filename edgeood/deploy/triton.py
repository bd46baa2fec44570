"""A Triton model repository with dynamic batching."""

import json
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from edgeood import names
from edgeood.batching import is_one_at_a_time
from edgeood.bundle.bundle import Bundle
from edgeood.deploy.triton_engine import container_tensorrt, engine_to_serve, tensorrt_version
from edgeood.detection.further_inputs import FurtherInput, further_inputs
from edgeood.errors import EdgeoodError
from edgeood.graph.core.builder import with_numeric_outputs
from edgeood.graph.normalise.further_inputs import with_further_inputs
from edgeood.options import StrPath, user_path
from edgeood.precision.engine_form import engine_type
from edgeood.progress import printable
from edgeood.results import TritonResult
from edgeood.runtime.tensorrt.record import EngineRecord
from edgeood.storage.files import staged_new

_TYPES = {"FLOAT": "FP32", "FLOAT16": "FP16", "DOUBLE": "FP64"}  # the rest have the same name in both

_ON_CPU = """\
# This INT8 graph is in the form for the CPU, and its threshold was fitted there.
instance_group { kind: KIND_CPU count: 1 }"""

_WITHOUT_TF32 = """\
# TF32 would round the score's products to 10 bits. A Triton from before June 2024 refuses this block:
# there, remove it and start the server with NVIDIA_TF32_OVERRIDE=0.
optimization { execution_accelerators {
  gpu_execution_accelerator { name: "cuda" parameters { key: "use_tf32" value: "0" } }
} }"""


def write_repository(
    path: StrPath, repository: StrPath, *, name: str, backend: str | None, max_batch: int | None
) -> TritonResult:
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise EdgeoodError(f"{name!r} cannot name a Triton model. Use letters, digits, '_', '-' and '.'.")
    bundle = Bundle.open(path)
    bundle, description = replace(bundle, graph=with_numeric_outputs(bundle.graph)), bundle.description
    engine = engine_to_serve(bundle.path, description.target, backend)
    batch = _batch_limit(max_batch, engine)
    further = [each for each in further_inputs(bundle.graph.metadata_props) if each.follows_frame or not engine]
    if is_one_at_a_time(bundle.graph.metadata_props) or not all(each.has_batch_axis for each in further):
        batch = 0  # to Triton, a model that it must not batch
    lines = [
        f'name: "{name}"',
        f'platform: "{"tensorrt_plan" if engine else "onnxruntime_onnx"}"',
        f"max_batch_size: {batch}",
        *_signature(bundle, further, is_engine=engine is not None, is_batched=batch > 0),
        *["dynamic_batching { max_queue_delay_microseconds: 100 }"] * (batch > 0),
        _placement(engine, description.target),
    ]

    folder = user_path(repository) / name
    with staged_new(folder) as scratch:
        (scratch / "config.pbtxt").write_text("\n".join(lines) + "\n", "utf-8")
        bundle.write_labels(scratch / "labels.txt")
        (scratch / "1").mkdir()
        if engine:
            shutil.copyfile(bundle.folder / names.ENGINE_FILE, scratch / "1" / "model.plan")
        else:
            bundle.write_graph(scratch / "1", with_maps=False)
    return TritonResult(
        name=name,
        backend="tensorrt" if engine else "onnxruntime",
        max_batch=batch,
        folder=str(folder),
        cpu_only=description.target == "cpu",
        tensorrt=tensorrt_version(engine) if engine else None,
        gpu=engine.gpu if engine else None,
        container_tensorrt=container_tensorrt(),
    )


def _batch_limit(wanted: int | None, engine: EngineRecord | None) -> int:
    if wanted is None:
        return engine.max_batch if engine else names.MAX_BATCH
    if wanted < 1:
        raise EdgeoodError(f"--max-batch must be at least 1, not {wanted}.")
    if engine and wanted > engine.max_batch:
        raise EdgeoodError(
            f"--max-batch {wanted} is over the engine's own limit of {engine.max_batch}.\n"
            "Lower it, or give it to `edgeood build` too."
        )
    return wanted


def _placement(engine: EngineRecord | None, target: str | None) -> str:
    if engine:
        return printable(f"# The server must have TensorRT {tensorrt_version(engine)}, and this GPU: {engine.gpu}.")
    return _ON_CPU if target == "cpu" else _WITHOUT_TF32


def _signature(bundle: Bundle, further: Sequence[FurtherInput], *, is_engine: bool, is_batched: bool) -> list[str]:
    graph = with_further_inputs(bundle.graph, further).graph
    lines = [_tensor("input", graph.inputs[0], is_batched)]
    lines += [_tensor("input", each, is_batched, engine_type(each) if is_engine else None) for each in graph.inputs[1:]]
    for value in graph.outputs:
        if not value.shape:
            raise EdgeoodError(f"Triton serves only outputs of shape [N, ...]. Remove {value.name!r} from the model.")
        has_labels = bundle.description.has_classes and value.name == names.LOGITS and value.shape[1] != 1
        dtype = engine_type(value) if is_engine else None
        lines.append(_tensor("output", value, is_batched, dtype, ' label_filename: "labels.txt"' * has_labels))
    return lines


def _tensor(role: str, value: ir.Value, is_batched: bool, dtype: ir.DataType | None = None, extra: str = "") -> str:
    kind = (dtype or value.dtype or ir.DataType.FLOAT).name
    sizes = [size if isinstance(size, int) else -1 for size in list(value.shape or ())[is_batched:]]
    if not sizes:  # one number an image, such as a class's index; Triton's dims cannot be empty
        sizes, extra = [1], f"{extra} reshape {{ shape: [] }}"
    quoted = json.dumps(value.name, ensure_ascii=False)  # JSON's escapes are protobuf's too
    return f"{role} {{ name: {quoted} data_type: TYPE_{_TYPES.get(kind, kind)} dims: {sizes}{extra} }}"
