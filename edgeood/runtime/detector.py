"""An exported detector, loaded for prediction. Nothing here imports torch, or even onnx."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeood import names
from edgeood.arrays import Array
from edgeood.batching import as_objects
from edgeood.data.datasets.batches import Batch, Dataset, Images
from edgeood.data.datasets.opening import is_one_image, is_one_video, list_images, open_once
from edgeood.data.images.decoding import read_full_size, read_sized
from edgeood.data.labels.boxes import cut, read_boxes
from edgeood.data.preprocessing import InputSpec
from edgeood.data.rasters import size_of
from edgeood.data.resize import WITHOUT_ONNX_RUNTIME
from edgeood.errors import EdgeoodError, UnreadableImageError
from edgeood.options import StrPath
from edgeood.progress import log
from edgeood.runtime.backends import Backend, RuntimeChoice
from edgeood.runtime.base import Runtime
from edgeood.runtime.behind_front import BehindFront
from edgeood.runtime.description import Description, model_path
from edgeood.runtime.pixel_sample import pixel_sample
from edgeood.runtime.result import UNREADABLE_REASON, USUAL_CAUSE, Result

# What an unreadable image's outputs hold: by name and, for all the others, by their kind of number.
_UNREADABLE = {
    names.OOD_SCORE: names.WORST_SCORE,
    names.IS_OOD: True,
    names.DOUBT: names.WORST_SCORE,
    names.P_VALUE: 0.0,
    names.REASON: UNREADABLE_REASON,
    names.OWN_REASON: UNREADABLE_REASON,
    names.CAUSE: USUAL_CAUSE,
    names.OWN_CAUSE: USUAL_CAUSE,
}
_NOTHING = {"f": np.nan, "i": -1, "O": None}
_Sizes = Mapping[int, tuple[int, int]]  # of the pictures, by row
_MOST_BOXES = 128  # in one batch; a detector's output before its suppression would fill the memory


class Detector:
    """Call it on a path, a PIL image, an array, a folder, a video or a list. Several threads may share one."""

    __slots__ = ("__weakref__", "_description", "_dtype", "_front", "_input", "_own_threshold", "_runtime", "_shape")

    def __init__(self, runtime: Runtime, description: Description, front: Runtime | None = None) -> None:
        """`front` takes the camera's frames whole, where the graph resizes those itself."""
        self._runtime, self._description, self._front = runtime, description, front
        self._shape, self._dtype = description.input.shape, np.dtype(description.input.dtype)
        self._own_threshold: float | None = None
        self._input, steps = description.input, description.input.preprocessing
        if runtime.name == "tensorrt" and steps and steps.resizer == "bands":  # which may crash on a Jetson
            self._input = replace(self._input, preprocessing=replace(steps, resizer=WITHOUT_ONNX_RUNTIME))

    @property
    def description(self) -> Description:
        """How the bundle was made."""
        return self._description

    @property
    def runtime(self) -> str:
        return (self._front or self._runtime).name

    @property
    def threshold(self) -> float:
        """A score above it is flagged. Setting it changes this object's verdicts, and not the bundle's."""
        return self._description.threshold if self._own_threshold is None else self._own_threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        if not abs(value) < names.WORST_SCORE / 2:  # or what is not finite might pass
            raise EdgeoodError(f"A threshold must be a finite number, not {value}.")
        self._own_threshold = float(value)

    def __call__(self, images: Any, *, every: int = 1, boxes: Any = None) -> Result:
        """`every` takes one in so many of a video's frames.

        With `boxes`, rows of x1, y1, x2, y2 in pixels, it takes one picture and gives one entry a box.
        """
        if boxes is not None:
            return self._score_boxes(images, boxes)
        is_batch = type(images) is np.ndarray and images.shape[1:] == self._shape and images.dtype == self._dtype
        if is_batch and len(images):
            return self._result(self._run(images, self._input, {}))
        if type(images) is np.ndarray and images.shape[2:] == (3,) and images.dtype == np.uint8:  # a camera's frame
            spec = self._spec_for([images])
            pixels, size = read_sized(images, spec.require_preprocessing(), ready_frames=spec.dtype == "uint8")
            return self._result(self._run(spec.from_frames(pixels[None]), spec, {0: size}), single=True)
        if is_one_image(images, self._shape):
            ((batch, result),) = self.batches(next(open_once(images, self._shape, every)))
            if batch.is_damaged:
                raise UnreadableImageError(result.errors[0])
            return result[0]
        result = Result.joined(list(self._results(images, every)) or [self._no_results()])
        if is_one_video(images) and len(result.errors) == len(result):
            raise UnreadableImageError(result.errors[0])
        for error in result.errors.values():
            log.warning("Flagged as unreadable: %s", error)
        return result

    def stream(self, images: Any, *, every: int = 1) -> Iterator[Result]:
        """One result an image, as they come, in constant memory."""
        return (each for result in self._results(images, every) for each in result)

    def batches(self, data: Dataset, *, digests: bool = False) -> Iterator[tuple[Batch, Result]]:
        # A digest is of the pixels that the network sees.
        spec = self._spec_for(data.items) if isinstance(data, Images) and not digests else self._input
        for batch in data.batches(spec, digests=digests, overlap=self.runtime != "cpu"):
            outputs = self._run_readable(batch.inputs, batch.errors, spec, batch.sizes)
            yield batch, self._result(outputs, batch.paths, batch.errors, moments=batch.moments)

    def _spec_for(self, items: Iterable[Any]) -> InputSpec:
        frame = self._description.frame
        return frame.input if self._front and frame and all(map(frame.fits, items)) else self._input

    def _results(self, images: Any, every: int) -> Iterator[Result]:
        return (result for part in open_once(images, self._shape, every) for _, result in self.batches(part))

    def _score_boxes(self, image: Any, given: Any) -> Result:
        spec, boxes = self._input, read_boxes(given)
        steps, listed = spec.require_preprocessing(), list_images(image, self._shape)
        if listed.count != 1 or is_one_video(image) or listed.floats(1):
            raise EdgeoodError("Boxes are cut from one picture. Pass its path, a PIL image, or uint8 [H, W, 3].")
        if not boxes:
            return self._no_results()
        path = listed.path(0)
        whole, parts = read_full_size(listed.items[0] if path is None else Path(path), steps), []
        for first in range(0, len(boxes), _MOST_BOXES):
            crops: list[Any] = []
            for place, box in enumerate(boxes[first : first + _MOST_BOXES], start=first):
                try:
                    crops.append(cut(whole, box, f"boxes[{place}]"))
                except UnreadableImageError as error:
                    crops.append(error)
            inputs = np.concatenate([batch.inputs for batch in Images(crops).batches(spec)])
            errors = {row: str(each) for row, each in enumerate(crops) if isinstance(each, UnreadableImageError)}
            sizes = {row: size_of(each) for row, each in enumerate(crops) if row not in errors}
            outputs = self._run_readable(inputs, errors, spec, sizes)
            parts.append(self._result(outputs, [path] * len(crops), errors))
        return Result.joined(parts)

    def _run_readable(self, inputs: Array, errors: Collection[int], spec: InputSpec, sizes: _Sizes) -> dict[str, Array]:
        outputs = self._run(inputs, spec, sizes)
        for name, values in outputs.items() if errors else ():
            if values.shape[:1] == inputs.shape[:1]:
                values[list(errors)] = _UNREADABLE.get(name, _NOTHING.get(values.dtype.kind, 0))
        return outputs

    def _run(self, inputs: Array, spec: InputSpec, sizes: _Sizes) -> dict[str, Array]:
        own, placements = self._input, []
        if self._description.needs_frame_size:
            placements = [own.placement(*sizes.get(row, (0, 0))) for row in range(len(inputs))]
        outputs = (self._runtime if spec is own or not self._front else self._front).run(inputs, placements)
        if self._description.box_layout is not None:
            outputs[names.PLACEMENT] = as_objects(placements)
        if self._own_threshold is not None:
            outputs[names.IS_OOD] = outputs[names.OOD_SCORE] > self._own_threshold
            if (refusal := self._description.refusal) is not None and names.DOUBT in outputs:
                outputs[names.IS_ACCEPTED] = ~outputs[names.IS_OOD] & (outputs[names.DOUBT] <= refusal.doubt_threshold)
        if not self._description.has_classes:
            outputs[names.PIXEL_SAMPLE] = pixel_sample(inputs, spec, self._description.input_range)
        return outputs

    def _result(self, outputs: dict[str, Array], *about: Any, **named: Any) -> Result:
        described = self._description
        return Result(
            outputs, described.classes.names, *about, kind=described.kind, box_layout=described.box_layout, **named
        )

    def _no_results(self) -> Result:
        """Running a blank gives each output its type and width."""
        return self(np.zeros((1, *self._shape), self._dtype))[:0]


def load(bundle: StrPath, runtime: str = "auto", *, gpu: int | None = None) -> Detector:
    """Open a folder that `export` wrote, or its model.onnx alone.

    `runtime` is auto, cpu, cuda or tensorrt. `gpu` is a GPU's number; giving one rules the CPU out.
    """
    path, choice = model_path(bundle), RuntimeChoice(runtime, gpu)

    def attempt(backend: Backend) -> Detector:
        runtime, description = backend.open_bundle(path)
        if description.frame is None:
            return Detector(runtime, description)
        behind = BehindFront(path, description)
        # On a CPU our own resize, which works on bytes, is several times as fast as the graph's.
        return Detector(behind.open(), description) if backend.name == "cpu" else Detector(behind, description, runtime)

    detector = choice.start(attempt)
    if detector.description.target == "cpu" and detector.runtime != "cpu" and choice.allows_cpu:
        return choice.start(attempt, target="cpu")  # only the opened graph could tell
    return detector
