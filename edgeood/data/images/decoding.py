"""Decoding one image, whatever its format, orientation and depth."""

import importlib
import io
import stat
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from math import prod
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from edgeood.arrays import Array
from edgeood.data.images.depth import WrongDepthError, is_deep_colour, read_deep_colour, to_8_bits, with_orientation
from edgeood.data.images.pixel_budget import PixelBudget
from edgeood.data.preprocessing import Preprocessing
from edgeood.data.rasters import Planes, as_image, size_of
from edgeood.errors import ForeignImageError, UnreadableImageError, raise_if_exhausted

MAX_PIXELS = 120_000_000  # more than any camera's frame, and about 1 GB to decode and convert
_LEAST_OVERSAMPLING = 4  # of a JPEG that is decoded at a fraction; with less, its pixels move by over a level or two

_warning_filters = threading.RLock()  # they are the whole process's

Picture = Path | bytes | Image.Image | Array


def read_pixels(picture: Picture | Planes, preprocessing: Preprocessing) -> Array:
    return read_sized(picture, preprocessing)[0]


def read_sized(
    picture: Picture | Planes,
    preprocessing: Preprocessing,
    *,
    ready_frames: bool = False,
    budget: PixelBudget | None = None,
) -> tuple[Array, tuple[int, int]]:
    """uint8 [height, width, channels] at the network's size, and the upright picture's own height and width.

    With `ready_frames`, an array of the network's size is taken as it is.
    """
    if isinstance(picture, Planes):
        raster = picture if preprocessing.depth == 3 else as_image(picture).convert("L")
        return preprocessing.pixels(raster), size_of(picture)
    if (ready_frames or not preprocessing.crops) and is_frame(picture, preprocessing):
        return np.reshape(np.asarray(picture), (*preprocessing.size, -1)), preprocessing.size
    if isinstance(picture, np.ndarray) and _needs_no_decoding(picture, preprocessing):
        return preprocessing.pixels(np.atleast_3d(np.asarray(picture))[..., : preprocessing.depth]), size_of(picture)
    with ExitStack() as held:

        def wait_for_room(pixels: int) -> None:
            if budget is not None:
                held.enter_context(budget.holding(pixels))

        image, shrunk = _decode(picture, preprocessing, wait_for_room, may_shrink=True)
        return preprocessing.pixels(image), (image.height * shrunk, image.width * shrunk)


def read_full_size(picture: Picture, preprocessing: Preprocessing) -> Image.Image:
    """At its own size, for boxes to be cut from."""
    return _decode(picture, preprocessing, lambda _: None, may_shrink=False)[0]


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
) -> tuple[Image.Image, int]:
    """Upright, loaded, and in the network's 8-bit mode, and how many times smaller it was decoded than it is.

    `announce` gets its number of pixels before they are read.
    """
    if isinstance(picture, np.ndarray):
        announce(prod(picture.shape[:2]))
        with _as_unreadable(picture):
            return _converted(_from_array(picture, preprocessing), preprocessing), 1
    with _as_unreadable(picture), _opened(picture) as image:
        is_deep = preprocessing.bit_depth not in (None, 16) and is_deep_colour(image)
        # OpenCV's filter reads single pixels, and not their means.
        width = image.width
        if may_shrink and image is not picture and not is_deep and preprocessing.interpolation != "opencv":
            _decode_smaller(image, preprocessing)
        shrunk = width // image.width
        announce(prod(image.size))
        if is_deep:
            converted = with_orientation(to_8_bits(read_deep_colour(image), preprocessing.bit_depth), image)
            return _converted(ImageOps.exif_transpose(converted), preprocessing), 1
        if image is picture:  # the caller's own, which must stay as it is
            image.load()  # which turns a TIFF upright
            is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1  # or `exif_transpose` would copy it
            return _converted(image if is_upright else ImageOps.exif_transpose(image), preprocessing), 1
        ImageOps.exif_transpose(image, in_place=True)
        image.load()
        return _converted(image, preprocessing), shrunk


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
    with _by_our_own_limit():
        image = Image.open(picture if isinstance(picture, Path) else io.BytesIO(picture))
    is_large = prod(image.size) > (Image.MAX_IMAGE_PIXELS or MAX_PIXELS)  # then some decoders warn once more
    with image, _by_our_own_limit() if is_large else nullcontext():
        yield _within_limit(image)


@contextmanager
def _by_our_own_limit() -> Iterator[None]:
    """Pillow warns from 89 million pixels on."""
    with _warning_filters, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        yield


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
