"""Guards against gross faults. Such a fault can be imagined, so its limit needs no quantile, and holds at every rate.

Of ordinary photographs, a few in a thousand pass the limits on light. They count as false alarms.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edgeood.arrays import Array
from edgeood.scores.core.fitting import deviation
from edgeood.scores.core.parts import LIKE_REJECTED, POOR_IMAGE, UNFAMILIAR, Part

AT_THE_LIMIT = 15.0  # a guard's score there, which is above the threshold of any rate down to one in a million

# Each reads the measure of its own name. A cover hides the view too, so the guards on light come first.
DARKNESS = Part("darkness", "it is far darker than usual", POOR_IMAGE, precedence=2)
FLATNESS = Part("flatness", "it has hardly any contrast", POOR_IMAGE, precedence=2)
HAZE = Part("haze", "it has little contrast for its brightness", POOR_IMAGE, precedence=2)
VIEW = Part("view", "things are not where they usually are", UNFAMILIAR, precedence=1)
EXAMPLE = Part("rejects", "it is very like one rejected example", LIKE_REJECTED, precedence=1)
OF_LIGHT = (DARKNESS, FLATNESS, HAZE)

# From the logarithms of level and contrast to the measures of light.
DIRECTIONS = np.array([[-1.0, 0.0, 1.0], [0.0, -1.0, -1.0]])
_LEAST_RATIO = np.log(5)  # to the usual picture
_LEAST_DEVIATIONS = 2  # for data that varies widely anyway, like road signs by day and by night
_MOST_PASSING = 0.005  # of the normal images


@dataclass(frozen=True)
class Guard:
    usual: float
    limit: float
    onset: float = 0.9  # of the way from the usual value to the limit, at which its score is 0

    def ramp(self) -> tuple[float, float]:
        """The start and the slope of a score that is -AT_THE_LIMIT up to there."""
        way = (1 - self.onset) * (self.limit - self.usual)
        return self.limit - 2 * way, AT_THE_LIMIT / way


def bulk_limit(values: Array) -> float:
    """For a measure of light. The odd few among the values have no say."""
    return float(np.median(values) + max(_LEAST_RATIO, _LEAST_DEVIATIONS * deviation(values)))


def fit_guard(values: Array, limit: float) -> Guard:
    """With that limit, or as far beyond it as it takes to pass nearly all the normal values."""
    usual, highest = np.quantile(values, [0.5, 1 - _MOST_PASSING], method="higher").tolist()
    return Guard(usual, max(limit, usual + (highest - usual) / Guard.onset))


def fit_light_guards(held_out: Mapping[str, Array]) -> dict[str, Guard]:
    names = [each.name for each in OF_LIGHT if each.name in held_out]
    return {name: fit_guard(held_out[name], bulk_limit(held_out[name])) for name in names}
