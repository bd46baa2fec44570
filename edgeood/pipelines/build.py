"""`edgeood build`. It needs neither torch nor images, since it runs on the device."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from edgeood import names
from edgeood.arrays import Array
from edgeood.errors import EdgeoodError, NotInstalledError
from edgeood.files import sha256, staged
from edgeood.graph.flow import is_reduced
from edgeood.options import StrPath
from edgeood.pipelines.bundle import open_bundle
from edgeood.pipelines.engine_check import check_engine
from edgeood.progress import log
from edgeood.runtime import cuda
from edgeood.runtime.base import require_tensorrt_form
from edgeood.runtime.engine import EngineRuntime
from edgeood.runtime.engine_builder import MAX_BATCH, build_engine
from edgeood.runtime.engine_record import EngineRecord
from edgeood.runtime.metadata import model_path
from edgeood.runtime.ort import OrtRuntime
from edgeood.runtime.tensorrt_library import tensorrt_version


def build(bundle: StrPath, *, opt_batch: int = 1, max_batch: int = MAX_BATCH, gpu: int | None = None) -> dict[str, Any]:
    """Write `model.engine` beside the graph, for batches of 1 to `max_batch`, and tuned for `opt_batch`."""
    graph = model_path(Path(bundle))
    require_own_engine(graph.parent)
    with staged(graph.parent) as scratch:
        summary = write_engine(graph, scratch, graph.parent, gpu_to_build_on(gpu), opt_batch, max_batch)
        return {**summary, "files": sorted(str(graph.with_name(path.name)) for path in scratch.iterdir())}


def gpu_to_build_on(wanted: int | None) -> int | None:
    """None where the machine has no GPU and none was asked for, which TensorRT-RTX can do without."""
    try:
        cuda.device(wanted or 0)
    except NotInstalledError as error:
        # With a driver but no bindings there may be a GPU, and its engine would go unchecked.
        if wanted is None and (cuda.has_bindings() or not cuda.has_driver()):
            return None
        raise EdgeoodError(f"Cannot build on GPU {wanted or 0}: {error}") from error
    return wanted or 0


def require_own_engine(folder: Path) -> None:
    if (folder / names.ENGINE_FILE).exists() and not (folder / names.ENGINE_RECORD_FILE).exists():
        raise EdgeoodError(
            f"{folder / names.ENGINE_FILE} was not built by edgeood, and would be replaced. Move it first."
        )


def write_engine(
    graph: Path,
    scratch: Path,
    folder: Path,
    gpu: int | None,
    opt_batch: int = 1,
    max_batch: int = MAX_BATCH,
    images: Array | None = None,
) -> dict[str, Any]:
    """Build into `scratch`, starting from the timing cache in `folder`. `images` are real inputs to check it on."""
    model, description = open_bundle(graph)
    require_tensorrt_form(description.target)
    version = tensorrt_version()
    name, hardware = (None, None) if gpu is None else (cuda.gpu_name(gpu), cuda.hardware(gpu))
    reference = None if gpu is None else OrtRuntime(graph)  # first, so that its failure wastes no build
    log.info("Building the engine with %s on %s", version, name or "no GPU")
    cache = folder / names.TIMING_CACHE_FILE
    timings = cache.read_bytes() if cache.is_file() else b""
    engine = build_engine(model, gpu, opt_batch=opt_batch, max_batch=max_batch, timing_cache=timings)
    difference = None
    if gpu is not None and reference is not None:
        running = EngineRuntime(engine.plan, gpu)
        difference = asdict(
            check_engine(running, reference, description, reduced=is_reduced(model.graph), images=images)
        )

    (scratch / names.ENGINE_FILE).write_bytes(engine.plan)
    (scratch / names.TIMING_CACHE_FILE).write_bytes(engine.timing_cache)
    digest = hashlib.sha256(engine.plan).hexdigest()
    record = EngineRecord(
        version, name, sha256(graph), digest, opt_batch, max_batch, description.to_metadata(), hardware
    )
    record.save(scratch)
    return {"tensorrt": version, "gpu": name, "opt_batch": opt_batch, "max_batch": max_batch, "difference": difference}
