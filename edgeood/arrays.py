"""The array types used in annotations, and evenly spaced samples."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


def spread(total: int, count: int) -> Array:
    """Up to `count` indices below `total`, evenly spaced."""
    return np.linspace(0, total - 1, min(count, total)).round().astype(np.int64)
