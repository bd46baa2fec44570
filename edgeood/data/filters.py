"""Resizing as OpenCV's INTER_LINEAR does: between the two nearest pixels, however far the picture shrinks."""

import numpy as np

from edgeood.arrays import Array


def two_tap_resize(pixels: Array, resized: tuple[int, int], kept: tuple[range, range]) -> Array:
    """Those rows and columns of uint8 [height, width, channels] at its new size."""
    for length, wanted in zip(resized, kept, strict=True):
        places = ((np.array(wanted) + 0.5) * len(pixels) / length - 0.5).clip(0, len(pixels) - 1)
        before = places.astype(np.intp)
        share = (places - before).astype(np.float32)[:, None, None]
        pixels = (pixels[before] * (1 - share) + pixels[np.minimum(before + 1, len(pixels) - 1)] * share).swapaxes(0, 1)
    return np.ascontiguousarray(pixels + 0.5, np.uint8)
