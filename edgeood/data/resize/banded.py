"""A resize as two banded matrix products, a strip at a time."""

from math import ceil

import numpy as np
from PIL import Image

from edgeood.arrays import Array
from edgeood.data.rasters import depth_of, part_of
from edgeood.data.resize.bands import Band, Bands
from edgeood.data.resize.products import Product
from edgeood.data.sharing import free_helpers, shared_map

_STRIP_BYTES = 1_300_000  # at most, so that a strip stays in the processor's cache
_WORTH_SHARING = 400_000  # bytes; from there on the strips come in pairs, for two cores


def by_bands(picture: Image.Image | Array, bands: Bands, product: Product) -> Array:
    """It reads and computes only what is kept."""
    down, across, is_down_first = bands
    if is_down_first:
        return _down_then_across(picture, down, across, product)
    turned = part_of(picture, down.span, across.span).swapaxes(0, 1)
    down, across = (each._replace(span=slice(0, each.length)) for each in (across, down))
    return _down_then_across(turned, down, across, product).swapaxes(0, 1)


def _down_then_across(picture: Image.Image | Array, down: Band, across: Band, product: Product) -> Array:
    depth, width = depth_of(picture), across.length
    size = len(down.lines) * int(np.ptp(down.lines[0]) + 1) * width * depth
    is_shared = size > _WORTH_SHARING and free_helpers()
    step = ceil(len(down.lines) / (2 * ceil(size / (2 * _STRIP_BYTES)) if is_shared else ceil(size / _STRIP_BYTES)))

    def resize_strip(first: int) -> Array:
        lines = down.lines[first : first + step] + down.span.start
        top, bottom = int(lines[0, 0]), int(lines[-1, -1]) + 1
        strip = part_of(picture, slice(top, bottom), across.span).reshape(bottom - top, -1)
        low = product(down.weights[first : first + step], down.total, strip[lines - top])
        small = product(across.weights, across.total, low.reshape(width, -1)[across.lines])
        return small.reshape(depth, -1, small.shape[1])

    strips = shared_map(resize_strip, range(0, len(down.lines), step))
    return np.concatenate(strips, axis=1)[:, : down.kept, : across.kept].transpose(1, 2, 0)
