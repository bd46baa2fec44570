"""Decoding one image, whatever its format, orientation and depth."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from edgeood.arrays import Array
from edgeood.data.preprocessing import Preprocessing
from edgeood.errors import UnreadableImageError

MAX_PIXELS = 120_000_000

Picture = Path | Image.Image | Array


def read_pixels(picture: Picture, preprocessing: Preprocessing, *, ready_frames: bool = False) -> Array:
    """uint8 [height, width, channels] at the network's size. With `ready_frames`, such an array is taken as it is."""
    is_ready = ready_frames or preprocessing.resize == preprocessing.size
    if (
        is_ready
        and isinstance(picture, np.ndarray)
        and picture.shape[:2] == preprocessing.size
        and picture.dtype == np.uint8
    ):
        frame = picture.reshape(*preprocessing.size, -1)
        if frame.shape[2] == preprocessing.depth:
            return frame
    try:
        if isinstance(picture, Path):
            with Image.open(picture) as image:
                return _fit(image, preprocessing, owned=True)
        if isinstance(picture, np.ndarray):
            picture = Image.fromarray(picture[..., 0] if picture.shape[2:] == (1,) else picture)
        return _fit(picture, preprocessing, owned=False)
    except Exception as error:  # Pillow's decoders raise many kinds
        reason = "not an image that Pillow can read" if isinstance(error, UnidentifiedImageError) else error
        raise UnreadableImageError(f"{picture if isinstance(picture, Path) else 'image'}: {reason}") from error


def _fit(image: Image.Image, preprocessing: Preprocessing, *, owned: bool) -> Array:
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width}x{image.height} is past the limit of {MAX_PIXELS:,} pixels; scale it down")
    if owned:
        _decode_smaller(image, preprocessing)
    image = ImageOps.exif_transpose(image, in_place=owned) or image  # type: ignore[call-overload]
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(image)
    elif image.mode == "P":
        image = image.convert("RGBA")  # Pillow warns if a palette with transparency goes straight to RGB
    mode = "L" if preprocessing.depth == 1 else "RGB"
    return preprocessing.pixels(image if image.mode == mode else image.convert(mode))


def _decode_smaller(image: Image.Image, preprocessing: Preprocessing) -> None:
    """Let a large JPEG decode at a half, a quarter or an eighth, if that leaves 4 times the size to resize from."""
    for factor in (8, 4, 2):
        divides = image.width % factor == image.height % factor == 0  # or the picture would shift
        if divides and min(image.size) >= 4 * factor * max(preprocessing.resize):
            image.draft(None, (image.width // factor, image.height // factor))
            return


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Scale 16-bit grey, which `convert` would clip to white."""
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > 0xFFFF:
        raise ValueError("32-bit pixels have no agreed range; save the image with 8 or 16 bits")
    return Image.fromarray((values >> 8).astype(np.uint8))  # the high byte, as Pillow takes for 16-bit colour
