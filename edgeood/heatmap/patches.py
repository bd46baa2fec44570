"""Made-up foreign patches, from which a heatmap learns what to look for."""

import numpy as np
from scipy import ndimage, special

from edgeood.arrays import Array

_RADII = 0.1, 0.25  # of the picture's side
_GRAINY = 0.25  # of the patches; smooth images alone would teach nothing of fine texture


def with_patch(pixels: Array, donor: Array, random: np.random.RandomState) -> tuple[Array, Array]:
    """A [height, width, channels] picture in 0..1 with a piece of the donor over it, and its share of each pixel."""
    pixels, cover = pixels.copy(), _outline(pixels.shape[:2], random)
    y, x = np.nonzero(cover > 0.01)
    pixels[y, x] += cover[y, x, None] * (_disguised(donor, y, x, random) - pixels[y, x])
    return pixels, cover


def _outline(size: tuple[int, ...], random: np.random.RandomState) -> Array:
    """An ellipse or a rectangle, mostly askew, sharp or soft: no one kind of edge may give a patch away."""
    side = (size[0] * size[1]) ** 0.5
    y, x = (np.arange(count, dtype=np.float32) + 0.5 - random.uniform(0.1, 0.9) * count for count in size)
    along, across = _turned(y[:, None], x, random.uniform(0, np.pi) * (random.rand() < 0.7))
    radii = (side * random.uniform(*_RADII, 2)).tolist()
    along, across = np.abs(along) / radii[0], np.abs(across) / radii[1]
    reach = np.hypot(along, across) if random.rand() < 0.5 else np.maximum(along, across)
    return np.asarray(special.expit((1 - reach) / 0.05) if random.rand() < 0.3 else reach < 1, np.float32)


def _disguised(donor: Array, y: Array, x: Array, random: np.random.RandomState) -> Array:
    """The donor at those places: moved, turned, zoomed, in other colours and contrast, and at times grainy."""
    height, width, depth = donor.shape
    zoom = np.exp(random.uniform(-0.9, 1.1))
    y, x = _turned(zoom * y, zoom * x, random.uniform(0, 2 * np.pi))
    places = [y + random.uniform(0, height), x + random.uniform(0, width)]
    channels = [ndimage.map_coordinates(donor[..., each], places, order=1, mode="mirror") for each in range(depth)]
    values = np.stack(channels, axis=1)[:, random.permutation(depth)]
    gain = random.choice([-1, 1]) * np.exp(random.uniform(-1.2, 0.7))
    values = gain * (values - donor[::4, ::4].mean()) + random.uniform(0.1, 0.9) + random.normal(0, 0.1, depth)
    if random.rand() < _GRAINY:
        values += random.normal(0, random.uniform(0.02, 0.2), (len(values), random.choice([1, depth])))
    return np.asarray(values.clip(0, 1))


def _turned(y: Array, x: Array, angle: float) -> tuple[Array, Array]:
    cosine, sine = float(np.cos(angle)), float(np.sin(angle))
    return cosine * y + sine * x, cosine * x - sine * y
