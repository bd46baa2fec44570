"""What a detector returns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, overload

import numpy as np

from edgeood import names
from edgeood.arrays import Array
from edgeood.detection.boxes import CONFIDENCE, IOU, NO_BOXES, BoxLayout


@dataclass
class _Columns:
    path: str | None
    label: str | None
    class_index: int
    confidence: float | None
    ood_score: float
    is_ood: bool
    reason: str | None
    frame: int | None
    time: float | None
    doubt: float | None
    is_accepted: bool
    cause: str | None


_COLUMNS = tuple(_Columns.__dataclass_fields__)
UNREADABLE_REASON = names.REASONS.index("unreadable or not finite")
USUAL_CAUSE = names.CAUSES.index(names.UNFAMILIAR)
_USUAL_REASON = names.REASONS.index("unlike the calibration images")


class Result:
    """For one image each attribute is a plain value; for many, an array or list with one entry an image.

    An image that is unreadable or not finite is out of distribution, with no label and a class index of -1. No
    image has a label or a confidence if the network is no classifier.
    """

    def __init__(
        self,
        outputs: Mapping[str, Array],
        class_names: Sequence[str],
        paths: Sequence[str | None] | None = None,
        errors: Mapping[int, str] | None = None,
        *,
        single: bool = False,
        moments: Sequence[tuple[int, float | None] | None] | None = None,
        kind: str = names.CLASSIFIER,
        box_layout: BoxLayout | None = None,
    ) -> None:
        self._arrays = outputs
        self._kind, self._box_layout = kind, box_layout
        self.errors = errors or {}  # why each unreadable image is, by its position
        self._class_names = class_names
        self._paths = paths
        self._single = single
        self._moments = moments  # each video frame's number and time

    @cached_property
    def outputs(self) -> dict[str, Any]:
        """The graph's, each with its batch axis. Where its size depends on the image, each image's is an object."""
        own = {name: each for name, each in self._arrays.items() if not name.startswith(names.PREFIX)}
        return {name: each[0] if self._single and each.dtype == object else each for name, each in own.items()}

    @property
    def logits(self) -> Any:
        return self._shaped(self._arrays[names.LOGITS]) if names.LOGITS in self._arrays else None

    @property
    def is_valid(self) -> Any:
        """Whether it was readable, and the network's values were finite."""
        return self._shaped(self._is_valid)

    @property
    def ood_score(self) -> Any:
        return self._shaped(self._arrays[names.OOD_SCORE][:, 0])

    @property
    def is_ood(self) -> Any:
        return self._shaped(self._arrays[names.IS_OOD][:, 0])

    @property
    def doubt(self) -> Any:
        """Higher where the label is more likely wrong."""
        return self._shaped(self._arrays[names.DOUBT][:, 0] if self._has_doubt else [None] * len(self))

    @property
    def is_accepted(self) -> Any:
        """Whether the answer can be acted on. Where the graph has no `doubt`, that is whatever it does not flag."""
        accepted = self._arrays[names.IS_ACCEPTED] if self._has_doubt else ~self._arrays[names.IS_OOD].astype(bool)
        return self._shaped(accepted[:, 0])

    @property
    def reason(self) -> Any:
        """Why it is flagged, in words, and None if it is not."""
        usual = np.where(self._is_valid, _USUAL_REASON, UNREADABLE_REASON)
        return self._in_words(self._codes(names.REASON), names.REASONS, usual)

    @property
    def cause(self) -> Any:
        """What is wrong with it, in a word. None if it is not flagged, or the graph gives no cause."""
        codes = self._codes(names.CAUSE)
        return self._in_words(codes, names.CAUSES, 0 if codes is None else USUAL_CAUSE)

    @cached_property
    def boxes(self) -> Any:
        """What a detector found, if its file says how to read that from its outputs."""
        return self.find_boxes()

    def find_boxes(self, confidence: float = CONFIDENCE, iou: float = IOU) -> Any:
        """Those over `confidence`. Of two of one class that overlap by more than `iou`, the surer one stays."""
        if self._box_layout is None:
            return None
        # By name, since an engine orders its outputs as it likes.
        own = [each for name, each in sorted(self._arrays.items()) if name not in names.OUTPUTS and each.ndim > 2]
        return self._shaped(
            [
                self._box_layout.read([each[row] for each in own], placement, confidence, iou) if is_valid else NO_BOXES
                for row, (placement, is_valid) in enumerate(
                    zip(self._arrays[names.PLACEMENT], self._is_valid, strict=True)
                )
            ]
        )

    @property
    def heatmap(self) -> Any:
        """Higher where the image is less familiar."""
        return self._shaped(self._arrays[names.HEATMAP]) if names.HEATMAP in self._arrays else None

    @property
    def p_value(self) -> Any:
        return self._shaped(self._arrays[names.P_VALUE][:, 0]) if names.P_VALUE in self._arrays else None

    @property
    def trajectory(self) -> Any:
        return self._shaped(self._arrays[names.TRAJECTORY]) if names.TRAJECTORY in self._arrays else None

    @property
    def class_index(self) -> Any:
        return self._shaped(self._prediction[0])

    @property
    def confidence(self) -> Any:
        """The softmax of the predicted class or, for a multi-label model, its sigmoid."""
        return self._shaped(self._prediction[1])

    @property
    def label(self) -> Any:
        return self._shaped([self._class_names[index] if index >= 0 else None for index in self._prediction[0]])

    @property
    def path(self) -> Any:
        return self._shaped(list(self._paths or [None] * len(self)))

    @property
    def frame(self) -> Any:
        """Its number in its video, from 0."""
        return self._shaped([each and each[0] for each in self._moments or [None] * len(self)])

    @property
    def time(self) -> Any:
        """Seconds since its video's first frame."""
        return self._shaped([each and each[1] for each in self._moments or [None] * len(self)])

    @classmethod
    def joined(cls, parts: Sequence["Result"]) -> "Result":
        if len(parts) == 1:
            return parts[0]
        outputs = {
            name: np.concatenate([np.atleast_1d(each._arrays[name]) for each in parts]) for name in parts[0]._arrays
        }
        starts = accumulate(map(len, parts), initial=0)
        errors = {
            start + row: why for start, each in zip(starts, parts, strict=False) for row, why in each.errors.items()
        }
        paths = [path for each in parts for path in each._paths or [None] * len(each)]
        moments = [moment for each in parts for moment in each._moments or [None] * len(each)]
        return parts[0]._like(cls, outputs, paths, errors, moments, single=False)

    def scene_vectors(self) -> Array:
        """[N, values] that move when the scene does."""
        if self._kind not in names.WITH_CLASSES:
            return self._arrays[names.PIXEL_SAMPLE].astype(np.float64)
        logits = self._arrays[names.LOGITS].astype(np.float64)
        # Adding one number to all the logits changes nothing. A single logit is already a difference.
        return np.asarray(logits - np.nan_to_num(logits).mean(axis=1, keepdims=True) * (logits.shape[1] > 1))

    def to_dict(self) -> dict[str, Any]:
        """The columns of a table, or for one image its row."""
        columns = [*_COLUMNS, names.P_VALUE] if names.P_VALUE in self._arrays else _COLUMNS
        return {name: getattr(self, name) for name in columns}

    def __len__(self) -> int:
        return len(self._arrays[names.OOD_SCORE])

    @overload
    def __getitem__(self, index: str) -> Any: ...

    @overload
    def __getitem__(self, index: int | slice | Sequence[int] | Array) -> "Result": ...

    def __getitem__(self, index: Any) -> Any:
        """One image by its position, several by a slice, a mask or positions, or an attribute or output by name."""
        if isinstance(index, str):
            return getattr(self, index) if index in (*_COLUMNS, *names.OUTPUTS) else self._shaped(self._arrays[index])
        is_one = isinstance(index, int | np.integer) and not isinstance(index, bool)
        rows = [range(len(self))[index]] if is_one else np.arange(len(self))[index].ravel().tolist()
        # A network's own further outputs need not have a row an image.
        outputs = {name: each[rows] if each.shape[:1] == (len(self),) else each for name, each in self._arrays.items()}
        errors = {place: self.errors[row] for place, row in enumerate(rows) if row in self.errors}
        paths = self._paths and [self._paths[row] for row in rows]
        moments = self._moments and [self._moments[row] for row in rows]
        return self._like(Result, outputs, paths, errors, moments, single=is_one)

    def __iter__(self) -> Iterator["Result"]:
        rows = (self[index] for index in range(len(self)))
        return (self._like(_Row, row._arrays, row._paths, row.errors, row._moments, single=True) for row in rows)

    def __repr__(self) -> str:
        if self._single:
            label = f"label={self.label!r}, " if self._kind in names.WITH_CLASSES else ""
            return (
                f"Result({label}ood_score={self.ood_score:.4g}, is_ood={self.is_ood}, is_accepted={self.is_accepted})"
            )
        return f"Result({len(self)} images, {int(self.is_ood.sum())} out of distribution)"

    def _like(
        self, form: type["Result"], outputs: Any, paths: Any, errors: Any, moments: Any, *, single: bool
    ) -> "Result":
        """Another of the same network's."""
        kind, layout = self._kind, self._box_layout
        return form(
            outputs, self._class_names, paths, errors, single=single, moments=moments, kind=kind, box_layout=layout
        )

    @property
    def _has_doubt(self) -> bool:
        return names.DOUBT in self._arrays and names.IS_ACCEPTED in self._arrays

    @property
    def _is_valid(self) -> Array:
        return np.asarray(self._arrays[names.OOD_SCORE][:, 0] < np.float32(names.WORST_SCORE))

    @cached_property
    def _prediction(self) -> tuple[Array, Array]:
        if self._kind not in names.WITH_CLASSES:
            return np.full(len(self), -1), np.full(len(self), None)
        logits = self._arrays[names.LOGITS].astype(np.float64)
        if logits.shape[1] == 1:
            logits = np.hstack([np.zeros_like(logits), logits])
        valid = self._is_valid & np.isfinite(logits).all(axis=1)
        logits[~valid] = 0
        largest = logits.max(axis=1)
        if self._kind == names.MULTI_LABEL and self._arrays[names.LOGITS].shape[1] > 1:
            confidence = np.exp(-np.logaddexp(0, -largest))
        else:
            confidence = 1 / np.exp(logits - largest[:, None]).sum(axis=1)
        return np.where(valid, logits.argmax(axis=1), -1), np.where(valid, confidence, 0.0)

    def _codes(self, name: str) -> Array | None:
        """In a graph of an earlier release, an output of that name is the network's own."""
        stated = self._arrays.get(names.PREFIX + name, self._arrays.get(name))
        is_ours = stated is not None and stated.dtype.kind == "i" and stated.shape == (len(self), 1)
        return stated[:, 0] if stated is not None and is_ours else None

    def _in_words(self, codes: Array | None, words: Sequence[str | None], usual: Array | int) -> Any:
        """The graph gives 0 for what it accepts, and a lower threshold may flag that."""
        known = usual if codes is None else np.where((codes > 0) & (codes < len(words)), codes, usual)
        return self._shaped([words[code] for code in np.where(self._arrays[names.IS_OOD][:, 0], known, 0)])

    def _shaped(self, values: Any) -> Any:
        if not self._single:
            return values
        return values[0].item() if isinstance(values[0], np.generic) else values[0]


class _Row(Result):
    """What iterating gives. pandas makes a table of dataclasses, so long as they cannot be iterated themselves."""

    __dataclass_fields__ = _Columns.__dataclass_fields__
    __iter__ = None  # type: ignore[assignment]
