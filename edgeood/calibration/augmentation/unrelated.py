"""Made-up pictures of nothing in particular, which no detector should accept. They are the same for every one.

They are dead leaves (Lee, Mumford and Huang, 2001): overlapping shapes of every size, which have the contrast and the
edges of a photograph.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from PIL import Image, ImageDraw

from edgeood.arrays import Array
from edgeood.data.datasets.batches import BATCH_SIZE, Batch, Images
from edgeood.data.preprocessing import InputSpec
from edgeood.graph.preprocess.pixels import PixelLayout

_COUNT = 48
_SIDE = 192  # at which they are drawn
_VERSION = 1  # for the cache of features


class Unrelated(Images):
    """Its items are seeds."""

    def __init__(self, layout: PixelLayout, seeds: Array | None = None) -> None:
        super().__init__(list(range(_COUNT)) if seeds is None else seeds.tolist())
        self._layout = layout

    def batches(self, spec: InputSpec, *, digests: bool = False, overlap: bool = False) -> Iterator[Batch]:
        blank = np.zeros(spec.shape, spec.dtype)
        for first in range(0, self.count, BATCH_SIZE):
            seeds = self.items[first : first + BATCH_SIZE]
            yield Batch.of(np.array([self._layout.changed(blank, partial(_dead_leaves, each)) for each in seeds]))

    def subset(self, indices: Array) -> "Unrelated":
        return Unrelated(self._layout, np.array(self.items)[indices])

    def identity(self) -> str:
        return repr((_VERSION, self._layout, self.items))


def _dead_leaves(seed: int, like: Array) -> Array:
    random = np.random.RandomState(seed)
    usual = random.uniform(70, 170) + random.normal(0, 20, 3)
    contrast, colourfulness = random.uniform(20, 60), random.uniform(3, 25)
    picture = Image.new("RGB", (_SIDE, _SIDE), tuple(usual.astype(int).tolist()))
    canvas, count = ImageDraw.Draw(picture, "RGBA"), int(np.exp(random.uniform(3, 6.5)))
    for number in range(1, count + 1):
        colour = (usual + random.normal(0, contrast) + random.normal(0, colourfulness, 3)).clip(0, 255)
        corners = random.uniform(0, _SIDE, 2) + random.normal(
            0, 0.6 * _SIDE / np.sqrt(number), (random.randint(3, 6), 2)
        )
        canvas.polygon(corners.ravel().tolist(), (*colour.astype(int).tolist(), random.randint(128, 256)))
    height, width, depth = like.shape
    resized = picture.convert("RGB" if depth == 3 else "L").resize((width, height), Image.Resampling.BILINEAR)
    grain = random.normal(0, random.uniform(0, 0.02), (height, width, 1))
    return np.asarray((np.asarray(resized).reshape(like.shape) / 255 + grain).clip(0, 1))
