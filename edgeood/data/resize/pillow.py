"""Pillow's own resize."""

import numpy as np
from PIL import Image

from edgeood.arrays import Array
from edgeood.data.rasters import Raster, as_image, part_of
from edgeood.data.resize.filters import Axis

_LONGEST_STRIP = 16  # to 1; up to there the whole picture is resized, as in the source libraries


def by_pillow(picture: Raster, rows: Axis, columns: Axis, interpolation: str) -> Array:
    image, size = as_image(picture), (columns.resized, rows.resized)
    method = Image.Resampling[interpolation.upper()]
    if not is_thin(rows, columns):
        return part_of(image.resize(size, method), rows.wanted, columns.wanted)
    crop = (columns.first, rows.first, columns.wanted.stop, rows.wanted.stop)
    x0, y0, x1, y1 = np.multiply(crop, image.size * 2) / (size * 2)
    return np.atleast_3d(np.asarray(image.resize((columns.kept, rows.kept), method, (x0, y0, x1, y1))))


def is_thin(rows: Axis, columns: Axis) -> bool:
    """Whether the picture would grow huge if it were resized whole."""
    return max(rows.resized, columns.resized) > _LONGEST_STRIP * min(rows.resized, columns.resized) and (
        rows.resized * columns.resized > _LONGEST_STRIP * rows.kept * columns.kept
    )
