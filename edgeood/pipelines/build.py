"""`edgeood build`. It needs neither torch nor images, since it runs on the device."""

from edgeood.bundle.bundle import Bundle
from edgeood.bundle.engine_files import gpu_to_build_on, require_replaceable_engine, write_engine
from edgeood.options import StrPath
from edgeood.results import BuildResult
from edgeood.storage.files import final_paths, staged


def build(path: StrPath, *, opt_batch: int, max_batch: int, gpu: int | None) -> BuildResult:
    bundle = Bundle.open(path)
    require_replaceable_engine(bundle.folder)
    with staged(bundle.folder) as scratch:
        gpu = gpu_to_build_on(gpu)
        engine = write_engine(bundle, scratch, bundle.folder, gpu, opt_batch=opt_batch, max_batch=max_batch)
        return BuildResult(**engine, files=final_paths(scratch))
