"""Cutting a video into runs of frames that show much the same.

A slowly changing stream has no isolated groups: each frame is close to the next. So a run lasts until the picture has
moved from the run's first frame by a good part of what separates two unrelated frames.
"""

import numpy as np

from edgeood.arrays import Array

# Squared distances, as shares of the mean between unrelated frames. They were chosen with benchmarks/video.py.
_MOVED = 0.6
# A clip of one still object varies by its noise alone, and the other data shows how little that is.
_LEAST_VARIETY = 0.25  # of the whole data's


def find_runs(sketches: Array, videos: Array) -> Array:
    """For each row, the first row of its run. `videos` numbers each row's video, with -1 for a still."""
    runs, overall = np.arange(len(sketches)), _variety(sketches)
    order = np.argsort(videos, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(videos[order])) + 1):
        if videos[rows[0]] < 0:
            continue
        far, first = _MOVED * max(_variety(sketches[rows]), _LEAST_VARIETY * overall), rows[0]
        for row in rows:
            if np.square(np.subtract(sketches[row], sketches[first], dtype=np.float32)).sum() > far:
                first = row
            runs[row] = first
    return runs


def _variety(sketches: Array) -> float:
    """The mean squared distance between two of them."""
    return 2 * sum(float(column.var(dtype=np.float64)) for column in sketches.T)
