"""A few of an input's values. A monitor tells scenes apart by them where the network has no logits."""

from math import prod, sqrt

import numpy as np

from edgeood.arrays import Array
from edgeood.runtime.description import Description

_VALUES = 256
_UNIT = 12 / 255  # of the way from black to white, as a root mean square; a sensor's noise stays well below it


class Glimpse:
    """[N, values], scaled so that frames which are a distance of 1 apart differ visibly."""

    def __init__(self, description: Description) -> None:
        spec = description.input
        self._places = np.sort(np.random.RandomState(0).randint(prod(spec.shape), size=_VALUES))
        low, high = description.input_range or (0, 1)
        span = high - low if spec.preprocessing is None else 255 * float(spec.preprocessing.affine[0].mean())
        self._scale = np.float32(1 / (_UNIT * (span or 1) * sqrt(_VALUES)))

    def __call__(self, inputs: Array) -> Array:
        return np.asarray(inputs.reshape(len(inputs), -1)[:, self._places] * self._scale)
