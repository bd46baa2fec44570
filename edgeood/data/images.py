"""Decoding one image, whatever its format, orientation and depth."""

import importlib
import io
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from math import prod
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from edgeood.arrays import Array
from edgeood.data.allowance import Allowance
from edgeood.data.depth import WrongDepthError, is_deep_colour, read_deep_colour, to_8_bits, with_orientation
from edgeood.data.preprocessing import Preprocessing
from edgeood.data.rasters import Planes, as_image
from edgeood.errors import ForeignImageError, UnreadableImageError, raise_if_exhausted

MAX_PIXELS = 120_000_000  # more than any camera's frame, and about 1 GB to decode and convert
_LEAST_OVERSAMPLING = 4  # of a JPEG that is decoded at a fraction; with less, its pixels move by over a level or two

Picture = Path | bytes | Image.Image | Array


def read_pixels(
    picture: Picture | Planes,
    preprocessing: Preprocessing,
    *,
    ready_frames: bool = False,
    allowance: Allowance | None = None,
) -> Array:
    """uint8 [height, width, channels] at the network's size. With `ready_frames`, such an array is taken as it is."""
    if isinstance(picture, Planes):
        return preprocessing.pixels(picture if preprocessing.depth == 3 else as_image(picture).convert("L"))
    if (ready_frames or not preprocessing.crops) and is_frame(picture, preprocessing):
        return np.reshape(np.asarray(picture), (*preprocessing.size, -1))
    if isinstance(picture, np.ndarray) and _needs_no_decoding(picture, preprocessing):
        return preprocessing.pixels(np.atleast_3d(np.asarray(picture))[..., : preprocessing.depth])
    with ExitStack() as held:

        def wait_for_room(pixels: int) -> None:
            if allowance is not None:
                held.enter_context(allowance.holding(pixels))

        return preprocessing.pixels(_decode(picture, preprocessing, wait_for_room, may_shrink=True))


def read_whole(picture: Picture, preprocessing: Preprocessing) -> Image.Image:
    """At its own size, for boxes to be cut from."""
    return _decode(picture, preprocessing, lambda _: None, may_shrink=False)


def is_frame(picture: object, preprocessing: Preprocessing) -> bool:
    """Whether it is an array that a graph with uint8 input could take as it is."""
    return (
        isinstance(picture, np.ndarray)
        and picture.dtype == np.uint8
        and (*picture.shape, 1)[:3] == (*preprocessing.size, preprocessing.depth)
    )


def _needs_no_decoding(pixels: Array, preprocessing: Preprocessing) -> bool:
    channels = [(), (1,)] if preprocessing.depth == 1 else [(3,), (4,)]
    is_picture = pixels.dtype == np.uint8 and pixels.ndim >= 2 and pixels.shape[2:] in channels
    return is_picture and 0 < pixels.shape[0] * pixels.shape[1] <= MAX_PIXELS


@contextmanager
def _as_unreadable(picture: Picture) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Pillow's decoders raise many kinds
        raise_if_exhausted(error)
        reason = "not an image that Pillow can read" if isinstance(error, UnidentifiedImageError) else error
        kind = ForeignImageError if isinstance(error, WrongDepthError) else UnreadableImageError
        raise kind(f"{picture if isinstance(picture, Path) else 'image'}: {reason}") from error


def highest_value(picture: Picture) -> int | None:
    """None unless it is a readable picture of more than 8 bits."""
    if isinstance(picture, np.ndarray):
        return int(picture[..., :3].max() if picture.ndim == 3 else picture.max()) if _is_deep(picture) else None
    with suppress(UnreadableImageError), _as_unreadable(picture), _opened(picture) as image:
        if is_deep_colour(image):
            return int(read_deep_colour(image).max())
        return int(np.asarray(image).max()) if image.mode.startswith("I") else None
    return None


def _is_deep(pixels: Array) -> bool:
    return pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2 and pixels.size > 0


def _decode(
    picture: Picture, preprocessing: Preprocessing, announce: Callable[[int], None], *, may_shrink: bool
) -> Image.Image:
    """Upright, loaded, and in the network's 8-bit mode. `announce` gets its number of pixels before they are read."""
    if isinstance(picture, np.ndarray):
        announce(prod(picture.shape[:2]))
        with _as_unreadable(picture):
            return _converted(_from_array(picture, preprocessing), preprocessing)
    with _as_unreadable(picture), _opened(picture) as image:
        is_deep = preprocessing.bit_depth not in (None, 16) and is_deep_colour(image)
        # OpenCV's filter reads single pixels, and not their means.
        if may_shrink and image is not picture and not is_deep and preprocessing.interpolation != "opencv":
            _decode_smaller(image, preprocessing)
        announce(prod(image.size))
        if is_deep:
            converted = with_orientation(to_8_bits(read_deep_colour(image), preprocessing.bit_depth), image)
            return _converted(ImageOps.exif_transpose(converted), preprocessing)
        if image is picture:  # the caller's own, which must stay as it is
            image.load()  # which turns a TIFF upright
            is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1  # or `exif_transpose` would copy it
            return _converted(image if is_upright else ImageOps.exif_transpose(image), preprocessing)
        ImageOps.exif_transpose(image, in_place=True)
        image.load()
        return _converted(image, preprocessing)


def _from_array(picture: Array, preprocessing: Preprocessing) -> Image.Image:
    pixels = picture[..., 0] if picture.shape[2:] == (1,) else picture
    if _is_deep(pixels):
        return to_8_bits(pixels[..., :3] if pixels.ndim == 3 else pixels, preprocessing.bit_depth)
    return Image.fromarray(pixels)


@contextmanager
def _opened(picture: Path | bytes | Image.Image) -> Iterator[Image.Image]:
    if isinstance(picture, Image.Image):
        yield _within_limit(picture)
        return
    if isinstance(picture, Path) and not stat.S_ISREG(mode := picture.stat().st_mode):  # opening a pipe would hang
        raise ValueError("a folder that cannot be read" if stat.S_ISDIR(mode) else "not a regular file")
    if isinstance(picture, Path) and picture.suffix.lower() in (".heic", ".heif"):
        _require_heic()
    with Image.open(picture if isinstance(picture, Path) else io.BytesIO(picture)) as image:
        yield _within_limit(image)


def _require_heic() -> None:
    if ".heic" not in Image.registered_extensions():
        try:
            importlib.import_module("pillow_heif").register_heif_opener()
        except ImportError:
            raise ValueError('HEIC needs edgeood\'s `heic` extra (pip install ".[heic]" in its folder)') from None


def _within_limit(image: Image.Image) -> Image.Image:
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise ValueError(f"{image.width}x{image.height} is empty, or past the limit of {MAX_PIXELS:,} pixels")
    return image


def _converted(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    if _within_limit(image).mode.startswith(("I", "F")):
        image = to_8_bits(np.asarray(image), preprocessing.bit_depth)  # `convert` would clip it to white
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
