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
from edgeood.runtime.backends import Backend, RuntimeChoice
from edgeood.runtime.base import Runtime
from edgeood.runtime.metadata import Description, model_path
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


def load(bundle: StrPath, runtime: str = "auto", *, gpu: int | None = None) -> Detector:
    """Open a folder that `export` wrote, or its model.onnx alone.

    `runtime` is auto, cpu, cuda or tensorrt. `gpu` is a GPU's number; giving one rules the CPU out.
    """
    path, choice = model_path(Path(bundle)), RuntimeChoice(runtime, gpu)

    def attempt(backend: Backend) -> Detector:
        return Detector(*backend.open_bundle(path))

    detector = choice.start(attempt)
    if detector.description.target == "cpu" and detector.runtime != "cpu" and choice.allows_cpu:
        return choice.start(attempt, target="cpu")  # only the opened graph could tell
    return detector
