"""Cutting a detector's boxes out of a picture. Calibration and prediction both run this code."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from edgeood.errors import EdgeoodError, UnreadableImageError, explained

Box: TypeAlias = tuple[float, ...]  # x1, y1, x2, y2

_SMALLEST_SIDE = 2  # pixels; shares of the frame that were taken for pixels never make as many
_FORM = "Pass one row a box: x1, y1, x2, y2, in pixels."


@dataclass(frozen=True, slots=True)
class Crop:
    """A line of a label file."""

    path: str  # of the image
    line: int
    shares: Box  # of the image's width and height

    def __str__(self) -> str:
        return f"{self.path} box {self.line}"

    def of(self, image: Image.Image) -> Image.Image:
        return cut(image, tuple(np.multiply(self.shares, image.size * 2).tolist()), str(self))


def read_boxes(given: Any) -> list[Box]:
    """From an array, a tensor on any device, a list of rows, or a result's boxes. One box may come alone."""
    with explained("Cannot read the boxes", _FORM):
        boxes = np.array(_plain(getattr(given, "xyxy", given)), np.float64)
    if boxes.shape[:1] == (0,):
        return []
    if boxes.ndim not in (1, 2) or boxes.shape[-1] != 4:
        raise EdgeoodError(
            f"The boxes have shape {list(boxes.shape)}, and not [N, 4].\n{_FORM} If scores or classes follow them, "
            "pass boxes[:, :4]."
        )
    return list(map(tuple, boxes.reshape(-1, 4).tolist()))


def cut(image: Image.Image, box: Box, name: str) -> Image.Image:
    """The part of the box that is inside the picture, to the nearest pixel."""
    if all(map(math.isfinite, box)):
        x1, y1, x2, y2 = (round(min(max(edge, 0), side)) for edge, side in zip(box, image.size * 2, strict=True))
        if min(x2 - x1, y2 - y1) >= _SMALLEST_SIDE:
            return image.crop((x1, y1, x2, y2))
    raise UnreadableImageError(
        f"{name}: x1, y1, x2, y2 of {', '.join(f'{edge:g}' for edge in box)} pixels cover less than "
        f"{_SMALLEST_SIDE}x{_SMALLEST_SIDE} of the {image.width}x{image.height} picture"
    )


def _plain(given: Any) -> Any:
    if isinstance(given, list | tuple):
        return list(map(_plain, given))
    return given.tolist() if hasattr(given, "tolist") else given
