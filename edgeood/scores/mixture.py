"""How the default method turns its measures into parts: weighted sums on a common scale, and then the guards."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from edgeood.arrays import Array
from edgeood.graph.pixels import PixelLayout
from edgeood.scores.base import Statistics
from edgeood.scores.features import picture_statistics
from edgeood.scores.fitting import median_and_tail
from edgeood.scores.gross_faults import DIRECTIONS, fit_limits
from edgeood.scores.parts import KNEE, POOR_IMAGE, Part
from edgeood.scores.rows import Rows
from edgeood.scores.whitening import fit_whitening

# Past the knee the parts barely rise, and those about content least of all. The guards reach the knee at their limits,
# and go on steeply. So however odd a few calibration images are, they cannot lift the threshold over a covered lens.
CONTENT_SLOPE, GUARD_SLOPE = 0.002, 10.0
PICTURE_PARTS = (
    Part("quality", "its light, colour, sharpness or grain is unusual", POOR_IMAGE, 0.03),
    Part("darkness", "it is far darker than usual", POOR_IMAGE, is_guard=True),
    Part("flatness", "it has hardly any contrast", POOR_IMAGE, is_guard=True),
    Part("haze", "it has little contrast for its brightness", POOR_IMAGE, is_guard=True),
)

FEATURE_SHRINKAGE, _PICTURE_SHRINKAGE = 0.3, 0.02  # the first have hundreds of dimensions, and the second a few
_PICTURE_LEAST_SPREAD = 0.1  # of a logarithm, so that a little drift or noise in a steady camera is no outlier


@dataclass(frozen=True)
class Mixture:
    """The measures come first in what a score emits, and then the logarithms of the picture's level and contrast."""

    recipes: Array  # each part's weights on the measures
    weights: Array  # of the parts in the score
    least_tails: Array  # for each measure, of the way from its median to its 95th percentile
    least_part_tails: Array | float = 0.0  # the same for each part, in the tails of its measures

    @property
    def measured(self) -> slice:
        return slice(0, len(self.least_tails))

    @property
    def exposure(self) -> slice:
        return slice(self.measured.stop, self.measured.stop + len(DIRECTIONS))

    def standardised(self, measures: Array) -> tuple[Array, Array]:
        """Each measure's median, and the way from there to its 95th percentile."""
        median, tail = median_and_tail(measures[:, self.measured].astype(np.float64))
        return median, np.maximum(tail, self.least_tails)

    def fit_parts(self, measures: Array) -> tuple[Array, Array]:
        """The matrix and offset that turn the measures into parts with a median of 0 and a 95th percentile of 1."""
        mixing = self.recipes.T / self.standardised(measures)[1][:, None]
        median, tail = median_and_tail(measures[:, self.measured] @ mixing)
        tail = np.maximum(tail, self.least_part_tails)
        return mixing / tail, -median / tail

    def fit(self, measures: Array) -> Statistics:
        """For the weighted parts and the guards. Any further columns of `measures` get no weight."""
        parts, offset = self.fit_parts(measures)
        mixing = linalg.block_diag(parts * self.weights, GUARD_SLOPE * DIRECTIONS)
        return {
            "mixing": np.pad(mixing, [(0, measures.shape[1] - len(mixing)), (0, 0)]),
            "offset": np.append(offset * self.weights, KNEE - GUARD_SLOPE * fit_limits(measures[:, self.exposure])),
        }


def fit_picture(rows: Rows, pixels: PixelLayout | None) -> Statistics:
    if pixels is None:
        return {}
    shrinkage = _PICTURE_SHRINKAGE + 2 / rows.total
    return fit_whitening(rows, [picture_statistics(pixels)], "picture", shrinkage, _PICTURE_LEAST_SPREAD)


def exposure_matrix(pixels: PixelLayout | None) -> Array:
    """From the picture's statistics, of which other inputs have none."""
    return np.zeros((0, len(DIRECTIONS))) if pixels is None else pixels.level_and_contrast()
