"""Non-maximum suppression. Boxes come with the most confident first, and suppress only those of their own class."""

import numpy as np

from edgeood.arrays import Array


def kept_upright(corners: Array, classes: Array, iou: float, most: int) -> Array:
    """The rows of x1, y1, x2, y2 that no kept box overlaps by more than `iou`."""
    areas, rest, kept = np.prod(corners[:, 2:] - corners[:, :2], axis=1), np.arange(len(corners)), list[int]()
    while len(rest) and len(kept) < most:
        first, rest = rest[0], rest[1:]
        kept.append(first)
        sides = np.minimum(corners[first, 2:], corners[rest, 2:]) - np.maximum(corners[first, :2], corners[rest, :2])
        shared = np.prod(sides.clip(0), axis=1) * (classes[rest] == classes[first])
        rest = rest[shared <= iou * (areas[first] + areas[rest] - shared)]
    return np.array(kept, np.intp)


def kept_rotated(boxes: Array, classes: Array, iou: float, most: int) -> Array:
    """The rows of x, y, width, height and angle that no earlier box, kept or not, overlaps by more than `iou`.

    The overlap is ProbIoU (Murrugarra-Llerena et al., 2021): 1 less the Hellinger distance of the boxes' Gaussians.
    """
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    turn = np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)
    covariances = turn * (boxes[:, None, 2:4] ** 2 / 12) @ turn.swapaxes(1, 2) + 1e-9 * np.eye(2)
    log_volumes, kept = np.linalg.slogdet(covariances)[1], list[int]()
    for row in range(len(boxes)):
        if len(kept) == most:
            break
        earlier = np.flatnonzero(classes[:row] == classes[row])
        mixed, apart = (covariances[earlier] + covariances[row]) / 2, boxes[earlier, :2] - boxes[row, :2]
        bhattacharyya = np.einsum("ni,nij,nj->n", apart, np.linalg.inv(mixed), apart) / 8
        bhattacharyya += (np.linalg.slogdet(mixed)[1] - (log_volumes[earlier] + log_volumes[row]) / 2) / 2
        if (1 - np.sqrt(-np.expm1(-bhattacharyya.clip(0))) <= iou).all():
            kept.append(row)
    return np.array(kept, np.intp)
