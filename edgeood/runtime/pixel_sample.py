"""A few of an input's values. A monitor tells scenes apart by them where the network has no logits."""

from math import prod, sqrt

import numpy as np

from edgeood.arrays import Array
from edgeood.data.preprocessing import InputSpec

_PLACES = np.arange(1, 257) * (sqrt(5) - 1) / 2 % 1  # the golden ratio spreads them evenly, and in step with no row
_UNIT = 12 / 255  # of the way from black to white, as a root mean square; a sensor's noise stays well below it


def pixel_sample(inputs: Array, spec: InputSpec, input_range: tuple[float, float] | None) -> Array:
    """[N, values], scaled so that frames which are a distance of 1 apart differ visibly."""
    low, high = input_range or (0, 1)
    span = high - low if spec.preprocessing is None else 255 * float(spec.preprocessing.affine[0].mean())
    values = inputs.reshape(len(inputs), -1)[:, (_PLACES * prod(spec.shape)).astype(np.intp)]
    values = values if isinstance(values, np.ndarray) else np.array(values.tolist())  # a tensor, on any device
    return np.asarray(values / (_UNIT * (span or 1) * sqrt(len(_PLACES))))
