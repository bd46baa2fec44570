"""OpenCV's default resize, level for level, so that a detector sees the pixels that its own pipeline would give it."""

from functools import lru_cache

import numpy as np
from PIL import Image

from edgeood.arrays import Array
from edgeood.data.rasters import depth_of, part_of
from edgeood.data.resize.filters import Axis
from edgeood.data.sharing import shared_map

_ONE = 2048  # its weights have 11 bits
_STRIP = 64  # rows, which stay in the processor's cache


def by_opencv_linear(picture: Image.Image | Array, rows: Axis, columns: Axis) -> Array:
    depth = depth_of(picture)
    (lines, down), (places, across) = _neighbours(rows, 1, is_across=False), _neighbours(columns, depth, is_across=True)

    def resize_strip(first: int) -> Array:
        own = slice(first, first + _STRIP)
        top, bottom = int(lines[0, own][0]), int(lines[-1, own][-1]) + 1
        strip = part_of(picture, slice(top, bottom), slice(0, columns.source)).reshape(bottom - top, -1)
        if len(lines) == len(places) == 1:  # as from 1080p to 640 pixels: each pixel is one of the source's
            return np.asarray(strip[lines[0, own] - top].take(places[0], axis=1))
        total = np.full((len(lines[0, own]), places.shape[1]), 2, np.int32)
        for line, weight in zip(lines[:, own], down[:, own], strict=True):
            read = strip[line - top]
            sums = sum(read.take(place, axis=1) * share for place, share in zip(places, across, strict=True))
            total += (sums >> 4) * weight[:, None] >> 16  # it drops these bits, to stay within 16 and 32
        return (total >> 2).astype(np.uint8)

    return np.concatenate(shared_map(resize_strip, range(0, rows.kept, _STRIP))).reshape(rows.kept, -1, depth)


@lru_cache(64)
def _neighbours(axis: Axis, depth: int, *, is_across: bool) -> tuple[Array, Array]:
    """The places and the weights of the values either side, as [2, kept * depth]. It has one row if that will do."""
    centres = ((np.arange(axis.first, axis.wanted.stop) + 0.5) * (1 / (axis.resized / axis.source)) - 0.5).astype("f4")
    before = np.floor(centres if not is_across else centres.clip(0, axis.source - 1))
    # Past the edge a row is read twice with both weights, which rounds otherwise than a column's single weight.
    share = (centres.clip(0, axis.source - 1) if is_across else centres) - before
    weights = np.rint(np.stack([1 - share, share]) * _ONE).astype(np.int32)
    places = np.stack([before, before + 1]).clip(0, axis.source - 1).astype(np.intp)
    count = 1 + int(weights[1].any())
    return (places[:count, :, None] * depth + np.arange(depth)).reshape(count, -1), weights[:count].repeat(depth, 1)
