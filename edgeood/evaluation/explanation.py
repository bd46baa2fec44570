"""What the page of `edgeood explain` shows of one image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from edgeood.arrays import Array
from edgeood.data.placement import Placement
from edgeood.detection.boxes import Boxes
from edgeood.evaluation.pages import image_url

_USUAL_PEAK, _HOT = 1.0, 3.0  # of a heatmap
_MOST_OUTLINES = 30
_BAR = (-0.6, 2.0)  # its ends, where the normal median is 0 and the limit is 1


@dataclass(frozen=True)
class Scale:
    """What a number is judged against."""

    name: str
    meaning: str
    usual: Sequence[float]  # the 5th, 50th and 95th percentiles of normal images
    limit: float

    def place(self, value: float) -> str:
        """Along the bar, in CSS."""
        way = (value - self.usual[1]) / max(self.limit - self.usual[1], self.usual[2] - self.usual[1], 1e-30)
        return f"{np.interp(np.nan_to_num(way, nan=np.inf), _BAR, (0, 100)):.1f}%"


@dataclass(frozen=True)
class Outline:
    text: str
    place: str  # on the picture, in CSS


@dataclass(frozen=True)
class Card:
    name: str
    reason: str | None
    cause: str | None
    label: str | None
    confidence: float | None
    is_accepted: bool
    doubt: float | None
    favoured: str | None  # the class for which the known examples give most evidence
    error: str | None
    picture: str | None
    boxes: Sequence[Outline]
    overlay: str | None
    readings: Sequence[tuple[Scale, float]]  # the score first


def outlines(boxes: Boxes, placement: Placement) -> list[Outline]:
    """The surest, on the network's input."""
    scale, shift = (placement.scale_x, placement.scale_y) * 2, (placement.left, placement.top) * 2
    shares = 100 * ((boxes.xyxy * scale + shift) / ((placement.input_width, placement.input_height) * 2)).clip(0, 1)
    return [
        Outline(f"{label} {confidence:.0%}", f"inset: {top:.1f}% {100 - right:.1f}% {100 - bottom:.1f}% {left:.1f}%")
        for label, confidence, (left, top, right, bottom) in zip(boxes.label, boxes.confidence, shares, strict=True)
    ][:_MOST_OUTLINES]


def overlay(heatmap: Array) -> str:
    """Clear up to a normal image's usual peak, then from yellow to red. The browser enlarges it smoothly."""
    heat = np.interp(heatmap, (_USUAL_PEAK, max(_HOT, heatmap.max())), (0, 1))
    channels = np.full_like(heat, 255), 220 * (1 - heat), np.zeros_like(heat), 210 * np.sqrt(heat)
    return image_url(Image.fromarray(np.stack(channels, axis=-1).astype(np.uint8)), "png")
