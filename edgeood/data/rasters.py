"""A decoded 8-bit picture, in whichever form it came: copying a whole one takes as long as resizing it."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from edgeood.arrays import Array


@dataclass(frozen=True)
class Planes:
    """A video's frame: red, green and blue, each as uint8 [height, width]."""

    channels: tuple[Array, ...]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.stack(self.channels, axis=2, dtype=dtype)


Raster: TypeAlias = Image.Image | Array | Planes  # an image is in mode L or RGB, and an array [height, width, 1 or 3]


def size_of(picture: Raster) -> tuple[int, int]:
    """Height and width."""
    picture = picture.channels[0] if isinstance(picture, Planes) else picture
    return (picture.shape[0], picture.shape[1]) if isinstance(picture, np.ndarray) else (picture.height, picture.width)


def depth_of(picture: Image.Image | Array) -> int:
    return picture.shape[2] if isinstance(picture, np.ndarray) else len(picture.mode)


def as_image(picture: Raster) -> Image.Image:
    if isinstance(picture, Image.Image):
        return picture
    if isinstance(picture, Planes):
        return Image.merge("RGB", list(map(Image.fromarray, picture.channels)))
    return Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else interleaved(picture))


def part_of(picture: Raster, rows: slice, columns: slice) -> Array:
    """uint8 [height, width, channels]. It may be a view."""
    if isinstance(picture, np.ndarray):
        return interleaved(picture[rows, columns])
    if isinstance(picture, Planes):
        return np.asarray(Planes(tuple(each[rows, columns] for each in picture.channels)))
    part = picture.crop((columns.start, rows.start, columns.stop, rows.stop))
    return np.frombuffer(part.tobytes(), np.uint8).reshape(part.height, part.width, -1)


def interleaved(pixels: Array) -> Array:
    """With each row in one piece. NumPy's own copy would loop over three bytes at a time."""
    if pixels[0].flags.c_contiguous:
        return pixels
    copy = np.empty(pixels.shape, pixels.dtype)
    for channel in range(pixels.shape[2]):
        copy[..., channel] = pixels[..., channel]
    return copy
