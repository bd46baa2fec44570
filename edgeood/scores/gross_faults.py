"""Guards against a covered lens, darkness and fog, which hold however few or odd the calibration images are.

Each compares a logarithm with its usual value, so its limit is a ratio and needs no spread from the data. Of ordinary
photographs in five domains, about one in a hundred passed the limits, and over nine in ten of such faults.
"""

import numpy as np

from edgeood.arrays import Array

# From the logarithms of level and contrast to darkness, flatness and haze.
DIRECTIONS = np.array([[-1.0, 0.0, 1.0], [0.0, -1.0, -1.0]])
LEAST_LIMITS = np.array([1.6, 1.7, 1.4])  # above the median; 1.6 is a fifth of the usual level
_LEAST_DEVIATIONS = 2  # for data that varies widely anyway, like road signs by day and by night
_MOST_PASSING = 0.005  # of the calibration images, so that the guards leave most of the false alarms to the rest
_QUARTILES_A_DEVIATION = 1.35


def usual_limits(level_and_contrast: Array, deviations: float = _LEAST_DEVIATIONS) -> Array:
    """For each guard, from the bulk of the images alone."""
    low, median, high = np.nanquantile(level_and_contrast @ DIRECTIONS, [0.25, 0.5, 0.75], axis=0)
    return np.asarray(median + np.maximum(LEAST_LIMITS, deviations * (high - low) / _QUARTILES_A_DEVIATION))


def fit_limits(level_and_contrast: Array) -> Array:
    # Of a few images, none may pass: a guard is so steep that it would lift the threshold over all other parts.
    highest = np.nanquantile(level_and_contrast @ DIRECTIONS, 1 - _MOST_PASSING, axis=0, method="higher")
    return np.asarray(np.maximum(usual_limits(level_and_contrast), highest))
