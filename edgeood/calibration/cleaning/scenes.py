"""Near copies count as one scene: bursts in any order, and a slowly changing view, as a video or as stills.

Take the distance from a typical image to its k-th nearest. Different images fill so many dimensions that its 2k-th
nearest is hardly farther. Where that is much farther, the images repeat each other, in bursts or along a video's path.
Those that are so near to a scene's first image belong to it.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from edgeood.arrays import Array, spread
from edgeood.calibration.held_out.conformal import FOLDS
from edgeood.graph.anatomy import Anatomy
from edgeood.scores.core.features import texture_features
from edgeood.scores.core.fitting import TINY, mean_and_spread, raw
from edgeood.scores.core.rows import Rows

_DIMENSIONS = 64  # of the sketch that stands for an image
_MUCH_NEARER = 0.7
_LEVELS_OFF = 0.15  # by which that ratio rises again past the end of a burst
_A_STRAY_COPY = 0.25  # of the typical distance to the nearest, where most images are no copies
_QUERIES = 192  # images whose median stands for a typical one
_MOST_AT_ONCE = 2048  # images compared with each other; the time grows with the square
# Fewer groups than this, or than the classes, are kinds of image, like the products on a line. Fresh images will be of
# the same kinds.
_FEWEST_SCENES = 12


def find_scenes(rows: Rows, anatomy: Anatomy, digests: Array, videos: int) -> Array:
    """For each row, a number that it shares with the others of its scene. `videos` counts their video files."""
    _, first, copy_of = np.unique(digests, return_index=True, return_inverse=True)
    order = np.argsort(first)
    distinct = rows[first[order]]
    sketches, scenes = _sketches(distinct, anatomy), np.arange(len(distinct))
    for part in _parts(sketches):
        # Where the images cover few of the model's classes, each scene may well be predicted as a class of its own.
        classes = len(np.unique(distinct.labels[part]))
        kinds = max(_FEWEST_SCENES, classes * (classes >= anatomy.classes / 2))
        kinds = min(kinds, videos // 2) if videos >= FOLDS else kinds  # clips are of one thing each, and not of a kind
        own = sketches[part].astype(np.float32)
        scenes[part] = part[leaders(own, _radius(own, kinds))]
    return np.asarray(scenes[np.argsort(order)][copy_of])


def leaders(points: Array, radius: float) -> Array:
    """For each point, the first within that radius of it, among those that are near no earlier one."""
    found, squares = np.full(len(points), -1), np.square(points).sum(axis=1)
    for index, point in enumerate(points):
        if found[index] < 0:
            is_near = squares - 2 * (points @ point) + squares[index] < radius**2
            found[is_near & (found < 0)] = found[index] = index
    return found


def _radius(sketches: Array, fewest: int) -> float:
    queries = spread(len(sketches), _QUERIES)
    distances = cdist(sketches, sketches[queries])
    distances.sort(axis=0)
    typical = np.median(distances, axis=1, overwrite_input=True)  # by k, from the image itself on

    def ratio(k: int) -> float:
        return float(typical[k] / (typical[min(2 * k, len(typical) - 1)] + TINY))

    def is_path(k: int) -> bool:
        """Different images may vary in one way alone, such as their light. Only their order tells them from a path."""
        stride = k // 2 + 1
        return bool(np.median(np.linalg.norm(sketches[stride:] - sketches[:-stride], axis=1)) < typical[2 * k])

    steep = [k for k in range((len(sketches) // fewest - 1) // 2, 0, -1) if ratio(k) < _MUCH_NEARER]
    burst = min((k for k in steep if ratio(2 * k) > ratio(k) + _LEVELS_OFF), key=ratio, default=0)
    k = max(burst, next(filter(is_path, steep), 0))
    # Halfway on a log scale, though not so near to exact copies that their noise would part them.
    return float(np.sqrt(max(typical[k], typical[2 * k] / 10) * typical[2 * k]) if k else _A_STRAY_COPY * typical[1])


def _sketches(rows: Rows, anatomy: Anatomy) -> Array:
    """A random projection of the standardised texture, which a shaking camera hardly changes."""
    random, sketches = np.random.RandomState(0), np.zeros((len(rows), _DIMENSIONS), np.float16)
    sample, projections = rows.sample(_MOST_AT_ONCE), []
    for feature in texture_features(anatomy):
        centre, deviation = mean_and_spread(sample, raw(feature))
        directions = random.standard_normal((feature.width, _DIMENSIONS)) / np.sqrt(feature.width)
        projections.append((feature, centre.astype(np.float32), (directions / deviation[:, None]).astype(np.float32)))
    done = 0
    for block in rows.blocks():
        projected = sum((block.read(feature) - centre) @ matrix for feature, centre, matrix in projections)
        sketches[done : (done := done + len(block))] = np.clip(np.nan_to_num(projected), -1e4, 1e4)
    return sketches


def _parts(sketches: Array) -> Iterator[Array]:
    """All the images, halved along their widest direction until they are few enough."""
    pending = [np.arange(len(sketches))]
    while pending:
        part = pending.pop()
        if len(part) > _MOST_AT_ONCE:
            widest = sketches[part[:: len(part) // _MOST_AT_ONCE]].astype(np.float32).var(axis=0).argmax()
            pending += np.array_split(part[np.argsort(sketches[part, widest])], 2)
        elif len(part) > 2:
            yield np.sort(part)
