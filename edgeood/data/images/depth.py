"""Pictures of more than 8 bits. Cameras put 10 or 12 into files of 16, and the files do not say so."""

from collections.abc import Sequence
from typing import IO

import numpy as np
from PIL import ExifTags, Image

from edgeood.arrays import Array
from edgeood.errors import naming_what_to_install

DEPTHS = (8, 10, 12, 14, 16)  # that data is taken to have
_ORIENTATION = ExifTags.Base.Orientation


class WrongDepthError(ValueError):
    """The picture is whole, but cannot be from the camera that was calibrated."""


def to_8_bits(values: Array, depth: int | None) -> Image.Image:
    """The highest 8 of its bits. With no depth that is the high byte, as Pillow takes for 16-bit colour."""
    if values.dtype.kind == "f" or values.min() < 0 or (highest := int(values.max())) > 0xFFFF:
        raise ValueError("32-bit pixels have no agreed range; save the image with 8 or 16 bits")
    if depth is not None and highest >> depth:
        raise WrongDepthError(f"its values reach {highest}, and the detector's --bit-depth is {depth}")
    return Image.fromarray((values >> ((depth or 16) - 8)).astype(np.uint8))


def is_deep_colour(image: Image.Image) -> bool:
    """Of a file that is not yet loaded."""
    return (
        image.mode in ("RGB", "RGBA") and ";16" in str(getattr(image, "tile", "")) and image.format in ("PNG", "TIFF")
    )


def read_deep_colour(image: Image.Image) -> Array:
    """uint16 [H, W, 3]. Pillow would keep only the high bytes, which of 10 bits are 2."""
    with naming_what_to_install():
        import av

    file: IO[bytes] = image.fp  # type: ignore[attr-defined]
    file.seek(0)
    with av.open(file, "r", f"{image.format}_pipe".lower()) as container:
        return next(container.decode(video=0)).to_ndarray(format="rgb48le")


def with_orientation(converted: Image.Image, original: Image.Image) -> Image.Image:
    converted.getexif()[_ORIENTATION] = original.getexif().get(_ORIENTATION, 1)
    return converted


def usual_depth(highest: Sequence[int]) -> int | None:
    """From some pictures' highest values. A few that are far deeper than the rest are another camera's."""
    if not highest:
        return None
    depths = np.array([next(depth for depth in DEPTHS if not min(each, 0xFFFF) >> depth) for each in highest])
    return int(depths[depths <= np.quantile(depths, 0.9, method="lower") + 2].max())
