"""A bundle's engine, its record and its timing cache."""

import hashlib
from pathlib import Path

from edgeood import names
from edgeood.arrays import Array
from edgeood.bundle.bundle import Bundle
from edgeood.bundle.engine_check import check_engine
from edgeood.bundle.graph_check import compared_outputs
from edgeood.errors import EdgeoodError, NotInstalledError
from edgeood.graph.core.flow import is_reduced
from edgeood.progress import log
from edgeood.results import EngineProblem, EngineSummary
from edgeood.runtime.base import require_tensorrt_form
from edgeood.runtime.ort import OrtRuntime
from edgeood.runtime.tensorrt import cuda
from edgeood.runtime.tensorrt.builder import batch_limits, build_engine, require_builder
from edgeood.runtime.tensorrt.engine import EngineRuntime
from edgeood.runtime.tensorrt.library import tensorrt_version
from edgeood.runtime.tensorrt.record import EngineRecord, rebuild_advice
from edgeood.storage.checksums import sha256
from edgeood.storage.files import opens_with, require_replaceable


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


def require_replaceable_engine(folder: Path) -> None:
    record = folder / names.ENGINE_RECORD_FILE
    require_replaceable(record, lambda path: opens_with(path, b'"graph_sha256"'), "a record of edgeood's")
    require_replaceable(folder / names.ENGINE_FILE, lambda _: record.exists(), "an engine that edgeood built")


def write_engine(
    bundle: Bundle,
    scratch: Path,
    folder: Path,
    gpu: int | None,
    *,
    opt_batch: int = 1,
    max_batch: int = names.MAX_BATCH,
    images: Array | None = None,
) -> EngineSummary:
    """Build into `scratch`, starting from the timing cache in `folder`. `images` are real inputs to check it on."""
    description = bundle.description
    require_tensorrt_form(description.target)
    version, (opt_batch, max_batch) = tensorrt_version(), batch_limits(bundle.graph, opt_batch, max_batch)
    name, hardware = (None, None) if gpu is None else (cuda.gpu_name(gpu), cuda.hardware(gpu))
    reference = None if gpu is None else OrtRuntime(bundle.path)  # first, so that its failure wastes no build
    log.info("Building the engine with %s on %s", version, name or "no GPU")
    cache = folder / names.TIMING_CACHE_FILE
    timings = cache.read_bytes() if cache.is_file() else b""
    engine = build_engine(bundle.graph, gpu, opt_batch=opt_batch, max_batch=max_batch, timing_cache=timings)
    difference = None
    if gpu is not None and reference is not None:
        running, reduced = EngineRuntime(engine.plan, gpu, engine.metadata), is_reduced(bundle.graph.graph)
        own = compared_outputs(bundle.network(), description)
        difference = check_engine(running, reference, description, reduced=reduced, images=images, own=own)

    (scratch / names.ENGINE_FILE).write_bytes(engine.plan)
    (scratch / names.TIMING_CACHE_FILE).write_bytes(engine.timing_cache)
    EngineRecord(
        tensorrt=version,
        gpu=name,
        graph_sha256=sha256(bundle.path),
        engine_sha256=hashlib.sha256(engine.plan).hexdigest(),
        opt_batch=opt_batch,
        max_batch=max_batch,
        metadata=engine.metadata | description.to_metadata(),
        hardware=hardware,
    ).save(scratch)
    return EngineSummary(version, name, opt_batch, max_batch, difference)


def rebuild_engine(
    old: Bundle, new: Bundle, scratch: Path, folder: Path, gpu: int | None
) -> EngineSummary | EngineProblem | None:
    """One like the old bundle's, if it has one and this is the kind of machine that built it."""
    if not (old.folder / names.ENGINE_FILE).exists():
        return None
    options = ""
    try:
        record = EngineRecord.read(old.path)
        options = f" --opt-batch {record.opt_batch} --max-batch {record.max_batch}"
        gpu = gpu_to_build_on(gpu)
        if record.gpu != (None if gpu is None else cuda.gpu_name(gpu)):
            raise EdgeoodError(f"It was built on {record.gpu or 'no GPU'}.")
        require_builder(gpu)
    except EdgeoodError as reason:
        why, advice = str(reason).splitlines()[0], rebuild_advice(folder / names.MODEL_FILE) + options
        problem = f"The engine cannot be rebuilt here, and must be on the machine that serves it. {why}\n{advice}"
        log.warning("%s", problem)
        return EngineProblem(problem)
    return write_engine(new, scratch, folder, gpu, opt_batch=record.opt_batch, max_batch=record.max_batch)


def describe_engine(bundle: Bundle) -> EngineSummary | EngineProblem | None:
    if not (bundle.folder / names.ENGINE_FILE).exists():
        return None
    try:
        record = EngineRecord.load(bundle.path)
    except EdgeoodError as error:
        return EngineProblem(str(error))
    return EngineSummary(record.tensorrt, record.gpu, record.opt_batch, record.max_batch, None)
