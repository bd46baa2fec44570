"""A Triton model repository with dynamic batching."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import onnx_ir as ir

from edgeood import names
from edgeood.errors import EdgeoodError, require_choice
from edgeood.files import staged_new
from edgeood.graph import io
from edgeood.options import StrPath
from edgeood.pipelines.bundle import labels_text, open_bundle
from edgeood.runtime.engine_builder import MAX_BATCH
from edgeood.runtime.engine_record import EngineRecord
from edgeood.runtime.metadata import model_path

_TYPES = {"FLOAT": "FP32", "FLOAT16": "FP16", "DOUBLE": "FP64"}  # the rest have the same name in both


def write_repository(
    bundle: StrPath,
    repository: StrPath,
    *,
    name: str = "edgeood",
    backend: str | None = None,
    max_batch: int | None = None,
) -> dict[str, Any]:
    """Add the model `name`. It is served from the engine if the bundle has one, and else from the graph."""
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise EdgeoodError(f"{name!r} cannot name a Triton model. Use letters, digits, '_', '-' and '.'.")
    graph = model_path(Path(bundle))
    backend = backend or ("tensorrt" if graph.with_name(names.ENGINE_FILE).exists() else "onnxruntime")
    require_choice("--backend", backend, ("onnxruntime", "tensorrt"))
    model, description = open_bundle(graph)
    is_engine = backend == "tensorrt"
    limit = EngineRecord.load(graph).max_batch if is_engine else None
    batch = (limit or MAX_BATCH) if max_batch is None else max_batch
    if not 1 <= batch <= (limit or batch):
        raise EdgeoodError(f"--max-batch must be from 1 to the engine's own limit, not {batch}. See `edgeood build`.")

    lines = [
        f'name: "{name}"',
        f'platform: "{"tensorrt_plan" if is_engine else "onnxruntime_onnx"}"',
        f"max_batch_size: {batch}",
    ]
    lines.append(_tensor("input", model.graph.inputs[0]))
    for value in model.graph.outputs:
        if value.shape is None or len(value.shape) < 2:
            raise EdgeoodError(f"Triton batches only outputs of shape [N, ...]. Remove {value.name!r} from the model.")
        has_labels = value.name == names.LOGITS and value.shape[1] != 1
        dtype = ir.DataType.INT32 if is_engine and value.name == names.IS_OOD else None
        lines.append(_tensor("output", value, dtype, ' label_filename: "labels.txt"' if has_labels else ""))
    lines.append("dynamic_batching { max_queue_delay_microseconds: 100 }")

    folder = Path(repository, name)
    with staged_new(folder) as scratch:
        (scratch / "config.pbtxt").write_text("\n".join(lines) + "\n", "utf-8")
        (scratch / "labels.txt").write_text(labels_text(description), "utf-8")
        (scratch / "1").mkdir()
        if is_engine:
            shutil.copyfile(graph.with_name(names.ENGINE_FILE), scratch / "1" / "model.plan")
        else:
            io.save(model, scratch / "1" / "model.onnx")
    return {"name": name, "backend": backend, "max_batch": batch, "folder": str(folder)}


def _tensor(role: str, value: ir.Value, dtype: ir.DataType | None = None, extra: str = "") -> str:
    kind = (dtype or value.dtype or ir.DataType.FLOAT).name
    sizes = [size if isinstance(size, int) else -1 for size in list(value.shape or ())[1:]]
    quoted = json.dumps(value.name, ensure_ascii=False)  # JSON's escapes are protobuf's too
    return f"{role} {{ name: {quoted} data_type: TYPE_{_TYPES.get(kind, kind)} dims: {sizes}{extra} }}"
