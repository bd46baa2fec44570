"""Decoding one image, whatever its format, orientation and depth."""

import io
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from edgeood.arrays import Array
from edgeood.data.preprocessing import Preprocessing
from edgeood.errors import UnreadableImageError, raise_if_exhausted

MAX_PIXELS = 120_000_000  # more than any camera's frame, and about 1 GB to decode and convert
_LEAST_OVERSAMPLING = 4  # of a JPEG that is decoded at a fraction; with less, its pixels move by over a level or two

Picture = Path | bytes | Image.Image | Array


def read_pixels(picture: Picture, preprocessing: Preprocessing, *, ready_frames: bool = False) -> Array:
    """uint8 [height, width, channels] at the network's size. With `ready_frames`, such an array is taken as it is."""
    if (ready_frames or not preprocessing.crops) and is_frame(picture, preprocessing):
        return np.reshape(np.asarray(picture), (*preprocessing.size, -1))
    with _as_unreadable(picture):
        image = _decode(picture, preprocessing, may_shrink=True)
    return preprocessing.pixels(image)


def read_whole(picture: Picture, preprocessing: Preprocessing) -> Image.Image:
    """At its own size, for boxes to be cut from."""
    with _as_unreadable(picture):
        return _decode(picture, preprocessing, may_shrink=False)


def is_frame(picture: object, preprocessing: Preprocessing) -> bool:
    """Whether it is an array that a graph with uint8 input could take as it is."""
    return (
        isinstance(picture, np.ndarray)
        and picture.dtype == np.uint8
        and (*picture.shape, 1)[:3] == (*preprocessing.size, preprocessing.depth)
    )


@contextmanager
def _as_unreadable(picture: Picture) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Pillow's decoders raise many kinds
        raise_if_exhausted(error)
        reason = "not an image that Pillow can read" if isinstance(error, UnidentifiedImageError) else error
        raise UnreadableImageError(f"{picture if isinstance(picture, Path) else 'image'}: {reason}") from error


def _decode(picture: Picture, preprocessing: Preprocessing, *, may_shrink: bool) -> Image.Image:
    """Upright, loaded, and in the network's 8-bit mode."""
    if isinstance(picture, np.ndarray):
        return _converted(Image.fromarray(picture[..., 0] if picture.shape[2:] == (1,) else picture), preprocessing)
    if isinstance(picture, Image.Image):
        return _converted(ImageOps.exif_transpose(_within_limit(picture)), preprocessing)
    if isinstance(picture, Path) and not stat.S_ISREG(mode := picture.stat().st_mode):  # opening a pipe would hang
        raise ValueError("a folder that cannot be read" if stat.S_ISDIR(mode) else "not a regular file")
    with Image.open(picture if isinstance(picture, Path) else io.BytesIO(picture)) as image:
        _within_limit(image)
        if may_shrink:
            _decode_smaller(image, preprocessing)
        ImageOps.exif_transpose(image, in_place=True)
        image.load()
        return _converted(image, preprocessing)


def _within_limit(image: Image.Image) -> Image.Image:
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise ValueError(f"{image.width}x{image.height} is empty, or past the limit of {MAX_PIXELS:,} pixels")
    return image


def _converted(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    if _within_limit(image).mode.startswith(("I", "F")):
        image = _to_8_bits(image)
    elif image.mode == "P":
        image = image.convert("RGBA")  # Pillow warns if a palette with transparency goes straight to RGB
    mode = "L" if preprocessing.depth == 1 else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _decode_smaller(image: Image.Image, preprocessing: Preprocessing) -> None:
    """Let a large JPEG decode at a half, a quarter or an eighth of its size."""
    for factor in (8, 4, 2):
        divides = image.width % factor == image.height % factor == 0  # or the picture would shift
        if divides and min(image.size) >= _LEAST_OVERSAMPLING * factor * max(preprocessing.resize):
            image.draft(None, (image.width // factor, image.height // factor))
            return


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Scale 16-bit grey, which `convert` would clip to white."""
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > 0xFFFF:
        raise ValueError("32-bit pixels have no agreed range; save the image with 8 or 16 bits")
    return Image.fromarray((values >> 8).astype(np.uint8))  # the high byte, as Pillow takes for 16-bit colour
