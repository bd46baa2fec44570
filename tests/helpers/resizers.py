"""Pillow as the reference of a resize."""

import numpy as np
from PIL import Image

from edgeood.data.preprocessing import Preprocessing

FILTERS = ["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]


def noise(*shape, low=0, high=256):
    return np.random.default_rng(0).integers(low, high, shape, dtype=np.uint8)


def steps(size, resize=None, interpolation="bicubic", *, depth=3, **more):
    more = {"keep_ratio": resize is not None, "channels": "rgb" if depth == 3 else "gray", "resizer": "bands"} | more
    return Preprocessing(
        size, resize or size, mean=(0.5,) * depth, std=(0.5,) * depth, interpolation=interpolation, **more
    )


def pillow(picture, size, interpolation="bicubic"):
    return np.atleast_3d(Image.fromarray(picture).resize(size[::-1], Image.Resampling[interpolation.upper()])).astype(
        int
    )


def assert_about_a_level(found, expected):
    off = np.abs(found - expected)
    assert found.shape == expected.shape
    assert off.max() <= 3
    assert (off > 1).mean() < 0.03
    assert off.mean() < 0.5
