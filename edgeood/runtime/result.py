"""What a detector returns."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from edgeood import names
from edgeood.arrays import Array


class Result:
    """For one image each attribute is a plain value; for many, an array or list with one entry an image.

    An image that is unreadable or not finite is out of distribution, with no label and a class index of -1.
    """

    def __init__(
        self,
        outputs: Mapping[str, Array],
        class_names: Sequence[str],
        paths: Sequence[str | None] | None = None,
        errors: Mapping[int, str] | None = None,
        *,
        single: bool = False,
    ) -> None:
        self.outputs = outputs  # the graph's own, each with its batch axis
        self.errors = errors or {}  # why each unreadable image is, by its position
        self._class_names = class_names
        self._paths = paths
        self._single = single

    @property
    def logits(self) -> Any:
        return self._shaped(self.outputs[names.LOGITS])

    @property
    def ood_score(self) -> Any:
        return self._shaped(self.outputs[names.OOD_SCORE][:, 0])

    @property
    def is_ood(self) -> Any:
        return self._shaped(self.outputs[names.IS_OOD][:, 0])

    @property
    def p_value(self) -> Any:
        return self._shaped(self.outputs[names.P_VALUE][:, 0]) if names.P_VALUE in self.outputs else None

    @property
    def trajectory(self) -> Any:
        return self._shaped(self.outputs[names.TRAJECTORY]) if names.TRAJECTORY in self.outputs else None

    @property
    def class_index(self) -> Any:
        return self._shaped(self._prediction[0])

    @property
    def confidence(self) -> Any:
        """The softmax of the predicted class."""
        return self._shaped(self._prediction[1])

    @property
    def label(self) -> Any:
        return self._shaped([self._class_names[index] if index >= 0 else None for index in self._prediction[0]])

    @property
    def path(self) -> Any:
        return self._shaped(list(self._paths or [None] * len(self)))

    def __len__(self) -> int:
        return len(self.outputs[names.LOGITS])

    def __getitem__(self, index: int) -> "Result":
        index = range(len(self))[index]
        outputs = {name: np.atleast_1d(array)[index : index + 1] for name, array in self.outputs.items()}
        errors = {0: self.errors[index]} if index in self.errors else None
        return Result(outputs, self._class_names, self._paths and [self._paths[index]], errors, single=True)

    def __iter__(self) -> Iterator["Result"]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        if self._single:
            return f"Result(label={self.label!r}, ood_score={self.ood_score:.4g}, is_ood={self.is_ood})"
        return f"Result({len(self)} images, {int(self.is_ood.sum())} out of distribution)"

    @cached_property
    def _prediction(self) -> tuple[Array, Array]:
        logits = self.outputs[names.LOGITS].astype(np.float64)
        if logits.shape[1] == 1:
            logits = np.hstack([np.zeros_like(logits), logits])
        valid = (self.outputs[names.OOD_SCORE][:, 0] < np.float32(names.WORST_SCORE)) & np.isfinite(logits).all(axis=1)
        logits[~valid] = 0
        confidence = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
        return np.where(valid, logits.argmax(axis=1), -1), np.where(valid, confidence, 0.0)

    def _shaped(self, values: Any) -> Any:
        if not self._single:
            return values
        return values[0].item() if isinstance(values[0], np.generic) else values[0]
