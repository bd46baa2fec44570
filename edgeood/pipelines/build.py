"""`edgeood build`. It needs neither torch nor images, since it runs on the device."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from edgeood import names
from edgeood.errors import EdgeoodError
from edgeood.files import sha256, staged
from edgeood.graph.probe import probe_inputs, relative_difference
from edgeood.options import StrPath
from edgeood.pipelines.bundle import open_bundle
from edgeood.progress import log
from edgeood.runtime import nvidia
from edgeood.runtime.base import require_tensorrt_form
from edgeood.runtime.engine import EngineRuntime
from edgeood.runtime.engine_builder import MAX_BATCH, build_engine
from edgeood.runtime.engine_record import EngineRecord
from edgeood.runtime.metadata import Description, model_path
from edgeood.runtime.ort import OrtRuntime

WRECKED = 0.25  # of the logits' range; rounding stays far below it


def build(bundle: StrPath, *, opt_batch: int = 1, max_batch: int = MAX_BATCH) -> dict[str, Any]:
    """Write `model.engine` beside the graph, for batches of 1 to `max_batch`, and tuned for `opt_batch`."""
    graph = model_path(Path(bundle))
    require_own_engine(graph.parent)
    with staged(graph.parent) as scratch:
        summary = write_engine(graph, scratch, graph.parent, opt_batch=opt_batch, max_batch=max_batch)
        return {**summary, "files": sorted(str(graph.with_name(path.name)) for path in scratch.iterdir())}


def require_own_engine(folder: Path) -> None:
    if (folder / names.ENGINE_FILE).exists() and not (folder / names.ENGINE_RECORD_FILE).exists():
        raise EdgeoodError(
            f"{folder / names.ENGINE_FILE} was not built by edgeood, and would be replaced. Move it first."
        )


def write_engine(
    graph: Path, scratch: Path, folder: Path, *, opt_batch: int = 1, max_batch: int = MAX_BATCH
) -> dict[str, Any]:
    """Build into `scratch`, starting from the timing cache in `folder`."""
    model, description = open_bundle(graph)
    require_tensorrt_form(description.target)
    version, gpu = nvidia.tensorrt_version(), None if nvidia.gpu_problem() else nvidia.gpu_name()
    log.info("Building the engine with %s on %s", version, gpu or "no GPU")
    cache = folder / names.TIMING_CACHE_FILE
    timings = cache.read_bytes() if cache.is_file() else b""
    engine = build_engine(model, opt_batch=opt_batch, max_batch=max_batch, timing_cache=timings)
    difference = _compare(graph, engine.plan, description) if gpu else None

    (scratch / names.ENGINE_FILE).write_bytes(engine.plan)
    (scratch / names.TIMING_CACHE_FILE).write_bytes(engine.timing_cache)
    digest = hashlib.sha256(engine.plan).hexdigest()
    EngineRecord(version, gpu, sha256(graph), digest, opt_batch, max_batch, description.to_metadata()).save(scratch)
    return {"tensorrt": version, "gpu": gpu, "opt_batch": opt_batch, "max_batch": max_batch, "difference": difference}


def _compare(graph: Path, plan: bytes, description: Description) -> dict[str, float]:
    """The engine's outputs against the graph's on the CPU. The last input holds a NaN, if its type can."""
    inputs = probe_inputs(description.input.shape, description.input.dtype, 9)
    if inputs.dtype.kind == "f":
        inputs[-1].flat[0] = np.nan
    actual, expected = EngineRuntime(plan).run(inputs), OrtRuntime(graph, "cpu").run(inputs)
    logits = relative_difference(actual[names.LOGITS][:-1], expected[names.LOGITS][:-1])
    lets_nan_through = inputs.dtype.kind == "f" and not actual[names.IS_OOD][-1, 0]
    if not logits <= WRECKED or lets_nan_through:
        problem = "it does not flag a NaN" if lets_nan_through else f"its logits are off by {logits:.2g} of their range"
        raise EdgeoodError(
            f"The engine was not written: {problem}.\nExport with a higher --precision, or use --runtime cuda."
        )
    return {
        "logits": logits,
        "ood_score": float(np.abs(actual[names.OOD_SCORE] - expected[names.OOD_SCORE])[:-1].max()),
        "same_verdicts": float(np.mean(actual[names.IS_OOD] == expected[names.IS_OOD])),
    }
