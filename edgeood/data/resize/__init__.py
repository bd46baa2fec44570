"""Resizing a picture, and keeping a part of it. graph/preprocess/frames.py does the same sums in a graph."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from edgeood.arrays import Array
from edgeood.data.rasters import Planes, Raster, part_of
from edgeood.data.resize.banded import by_bands
from edgeood.data.resize.bands import Bands, byte_bands, pillows_bands
from edgeood.data.resize.filters import INTERPOLATIONS, Axis
from edgeood.data.resize.opencv_linear import by_opencv_linear
from edgeood.data.resize.pillow import by_pillow, is_thin
from edgeood.data.resize.products import in_numpy, in_onnx_runtime

__all__ = ["INTERPOLATIONS", "RESIZERS", "WITHOUT_ONNX_RUNTIME", "Axis", "bands_of", "resize"]

# A calibration keeps the one that it was made with: Pillow itself, a filter as 8-bit matrix products, or OpenCV's own
# arithmetic for its own filter. The last gives the levels of "bands" more slowly, for a process that serves an engine.
RESIZERS = ("pillow", "bands", "opencv", WITHOUT_ONNX_RUNTIME := "bands in numpy")

_FEWEST_PIXELS = 30_000  # for bands; a smaller picture is resized before its weights are ready
_MOST_SHRINKING = 128  # times, for bands, which grow with it


def resize(picture: Raster, rows: Axis, columns: Axis, interpolation: str, resizer: str) -> Array:
    """The kept part of the resized picture, as uint8 [height, width, channels]."""
    if rows.step == columns.step == 1:
        return part_of(picture, rows.wanted, columns.wanted)
    if resizer == "opencv":
        return _as_stored(picture, lambda each: by_opencv_linear(each, rows, columns))
    if not _uses_bytes(rows, columns, interpolation, resizer):
        return by_pillow(picture, rows, columns, interpolation)
    product = in_numpy if resizer == WITHOUT_ONNX_RUNTIME else in_onnx_runtime
    bands = byte_bands(interpolation, rows, columns)
    return _as_stored(picture, lambda each: by_bands(each, bands, product))


def bands_of(rows: Axis, columns: Axis, interpolation: str, resizer: str) -> Bands:
    """The sums that `resize` does, whether we do them or Pillow."""
    make = byte_bands if _uses_bytes(rows, columns, interpolation, resizer) else pillows_bands
    return make(interpolation, rows, columns)


def _as_stored(picture: Raster, resized: Callable[[Image.Image | Array], Array]) -> Array:
    """Resize the channels as they lie in memory, since rearranging them at full size is slow."""
    if isinstance(picture, Planes):
        return np.stack([resized(each[..., None])[..., 0] for each in picture.channels]).transpose(1, 2, 0)
    if isinstance(picture, np.ndarray) and picture.strides[2] < 0:  # frame[..., ::-1]
        return resized(picture[..., ::-1])[..., ::-1]
    return resized(picture)


def _uses_bytes(rows: Axis, columns: Axis, interpolation: str, resizer: str) -> bool:
    """Or else Pillow, which has no filter like OpenCV's."""
    is_usual = max(rows.step, columns.step) <= _MOST_SHRINKING and not is_thin(rows, columns)
    pays = is_usual and rows.source * columns.source >= _FEWEST_PIXELS
    return interpolation == "opencv" or (resizer != "pillow" and pays)
