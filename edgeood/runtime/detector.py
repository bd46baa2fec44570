"""An exported detector, loaded for prediction. Nothing here imports torch, or even onnx."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from edgeood import names
from edgeood.arrays import Array
from edgeood.data.datasets import Batch, Dataset
from edgeood.data.opening import is_one_image, open_data
from edgeood.errors import EdgeoodError, UnreadableImageError
from edgeood.options import StrPath
from edgeood.progress import log
from edgeood.runtime.backends import Backend, RuntimeChoice
from edgeood.runtime.base import Runtime
from edgeood.runtime.description import Description, model_path
from edgeood.runtime.result import Result

_UNREADABLE = {
    names.LOGITS: np.nan,
    names.OOD_SCORE: names.WORST_SCORE,
    names.IS_OOD: True,
    names.P_VALUE: 0.0,
    names.TRAJECTORY: np.nan,
}


class Detector:
    """Call it on a path, a PIL image, an array, a folder or a list. Several threads may share one."""

    __slots__ = ("__weakref__", "_description", "_dtype", "_own_threshold", "_runtime", "_shape")

    def __init__(self, runtime: Runtime, description: Description) -> None:
        self._runtime, self._description = runtime, description
        self._shape, self._dtype = description.input.shape, np.dtype(description.input.dtype)
        self._own_threshold: float | None = None

    @property
    def description(self) -> Description:
        """How the bundle was made."""
        return self._description

    @property
    def runtime(self) -> str:
        return self._runtime.name

    @property
    def threshold(self) -> float:
        """A score above it is flagged. Setting it changes this object's verdicts, and not the bundle's."""
        return self._description.threshold if self._own_threshold is None else self._own_threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        if not abs(value) < names.WORST_SCORE / 2:  # or what is not finite might pass
            raise EdgeoodError(f"A threshold must be a finite number, not {value}.")
        self._own_threshold = float(value)

    def __call__(self, images: Any) -> Result:
        is_batch = type(images) is np.ndarray and images.shape[1:] == self._shape and images.dtype == self._dtype
        if is_batch and len(images):
            return Result(self._run(images), self._description.classes.names)
        parts = [result for _, result in self.batches(open_data(images, self._shape))] or [self._no_results()]
        result = Result.joined(parts)
        if is_one_image(images, self._shape):
            if result.errors:
                raise UnreadableImageError(result.errors[0])
            return result[0]
        for error in result.errors.values():
            log.warning("Flagged as unreadable: %s", error)
        return result

    def stream(self, images: Any) -> Iterator[Result]:
        """One result an image, as they come, in constant memory."""
        return (each for _, result in self.batches(open_data(images, self._shape)) for each in result)

    def batches(self, data: Dataset, *, digests: bool = False) -> Iterator[tuple[Batch, Result]]:
        for batch in data.batches(self._description.input, digests=digests, overlap=self.runtime != "cpu"):
            outputs = self._run(batch.inputs)
            for name in outputs.keys() & _UNREADABLE.keys() if batch.errors else ():
                outputs[name][list(batch.errors)] = _UNREADABLE[name]
            yield batch, Result(outputs, self._description.classes.names, batch.paths, batch.errors)

    def _run(self, inputs: Array) -> dict[str, Array]:
        outputs = self._runtime.run(inputs)
        if self._own_threshold is not None:
            outputs[names.IS_OOD] = outputs[names.OOD_SCORE] > self._own_threshold
        return outputs

    def _no_results(self) -> Result:
        """Running a blank gives each output its type and width."""
        return self(np.zeros((1, *self._shape), self._dtype))[:0]


def load(bundle: StrPath, runtime: str = "auto", *, gpu: int | None = None) -> Detector:
    """Open a folder that `export` wrote, or its model.onnx alone.

    `runtime` is auto, cpu, cuda or tensorrt. `gpu` is a GPU's number; giving one rules the CPU out.
    """
    path, choice = model_path(bundle), RuntimeChoice(runtime, gpu)

    def attempt(backend: Backend) -> Detector:
        return Detector(*backend.open_bundle(path))

    detector = choice.start(attempt)
    if detector.description.target == "cpu" and detector.runtime != "cpu" and choice.allows_cpu:
        return choice.start(attempt, target="cpu")  # only the opened graph could tell
    return detector
