"""An exported detector, loaded for prediction. Nothing here imports torch, or even onnx."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from edgeood import names
from edgeood.data.datasets import Batch, Dataset
from edgeood.data.opening import open_inputs
from edgeood.errors import EdgeoodError, UnreadableImageError
from edgeood.options import StrPath
from edgeood.progress import log
from edgeood.runtime import nvidia
from edgeood.runtime.base import Runtime, choose_runtime
from edgeood.runtime.engine import EngineRuntime
from edgeood.runtime.engine_record import EngineRecord, rebuild_advice
from edgeood.runtime.metadata import Description, model_path
from edgeood.runtime.ort import OrtRuntime, cuda_problem
from edgeood.runtime.result import Result

_UNREADABLE = {names.LOGITS: np.nan, names.OOD_SCORE: names.WORST_SCORE, names.IS_OOD: True, names.P_VALUE: 0.0}


class Detector:
    """Call it on a path, a PIL image, an array, a folder or a list. Several threads may share one."""

    def __init__(self, runtime: Runtime, description: Description) -> None:
        self.description = description
        self.runtime = runtime.name
        self._run = runtime.run
        self._shape, self._dtype = description.input.shape, np.dtype(description.input.dtype)
        self._names = description.classes.names

    def __call__(self, images: Any) -> Result:
        if (
            type(images) is np.ndarray
            and images.shape[1:] == self._shape
            and images.dtype == self._dtype
            and len(images)
        ):
            return Result(self._run(images), self._names)
        data, single = open_inputs(images, self._shape)
        parts = [result for _, result in self.batches(data)]
        if not parts:
            raise EdgeoodError("There are no images to score.")
        if single and parts[0].errors:
            raise UnreadableImageError(parts[0].errors[0])
        outputs = {
            name: np.concatenate([np.atleast_1d(part.outputs[name]) for part in parts]) for name in parts[0].outputs
        }
        starts = np.cumsum([0, *map(len, parts)]).tolist()
        errors = {
            start + row: why for start, part in zip(starts, parts, strict=False) for row, why in part.errors.items()
        }
        for error in errors.values():
            log.warning("Flagged as unreadable: %s", error)
        return Result(outputs, self._names, [path for part in parts for path in part.path], errors, single=single)

    def stream(self, images: Any) -> Iterator[Result]:
        """One result an image, as they come, in constant memory."""
        data, _ = open_inputs(images, self._shape)
        return (each for _, result in self.batches(data) for each in result)

    def batches(self, data: Dataset, *, digests: bool = False) -> Iterator[tuple[Batch, Result]]:
        done = 0
        for batch in data.batches(self.description.input, digests=digests, overlap=self.runtime != "cpu"):
            outputs = self._run(batch.inputs)
            for name in outputs.keys() & {*_UNREADABLE, names.TRAJECTORY} if batch.errors else ():
                outputs[name][list(batch.errors)] = _UNREADABLE.get(name, np.nan)
            paths = [data.path(done + row) for row in range(len(batch.inputs))]
            done += len(paths)
            yield batch, Result(outputs, self._names, paths, batch.errors)


def load(bundle: StrPath, runtime: str = "auto") -> Detector:
    """Open a folder that `export` wrote, or its model.onnx alone. `runtime` is auto, cpu, cuda or tensorrt."""
    path = model_path(Path(bundle))
    chosen = choose_runtime(runtime)
    if chosen == "tensorrt":
        try:
            return _load_engine(path)
        except EdgeoodError as error:
            if runtime == "tensorrt":
                raise
            log.warning("Not using TensorRT. %s", error)
            chosen = "cpu" if cuda_problem() else "cuda"
    try:
        session = OrtRuntime(path, chosen)
    except EdgeoodError as error:
        if runtime != "auto" or chosen == "cpu":
            raise
        log.warning("Not using CUDA. %s", error)
        session = OrtRuntime(path, "cpu")
    description = Description.from_metadata(session.metadata, path)
    if runtime == "auto" and session.name != "cpu" and description.target == "cpu":
        session = OrtRuntime(path, "cpu")
    return Detector(session, description)


def _load_engine(path: Path) -> Detector:
    record = EngineRecord.load(path)
    record.require_platform(path, nvidia.tensorrt_version(), nvidia.gpu_name())
    try:
        engine = EngineRuntime(path.with_name(names.ENGINE_FILE).read_bytes())
    except EdgeoodError as error:
        raise EdgeoodError(f"{error}\n{rebuild_advice(path)}") from error
    return Detector(engine, Description.from_metadata(record.metadata, path))
