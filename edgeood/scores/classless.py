"""The default method for a detector, a segmenter or an embedding model: whether the frame is unlike the usual ones."""

from dataclasses import replace
from typing import Any

import numpy as np
from onnx_ir import Value
from scipy import linalg

from edgeood.arrays import Array
from edgeood.graph.anatomy import Anatomy
from edgeood.graph.builder import Builder
from edgeood.scores.base import Score, Statistics
from edgeood.scores.blend import CONTENT_PART
from edgeood.scores.composite import CompositeParameters
from edgeood.scores.features import ScoreBuilder, content_features, picture_statistics, texture_features, view_features
from edgeood.scores.fitting import TINY
from edgeood.scores.mixture import (
    CONTENT_SLOPE,
    FEATURE_SHRINKAGE,
    PICTURE_PARTS,
    Mixture,
    exposure_matrix,
    fit_picture,
)
from edgeood.scores.parts import UNFAMILIAR, Part
from edgeood.scores.rows import Rows
from edgeood.scores.whitening import fit_whitening, whitened_length

_LEAST_SPREAD = 0.02  # of a view's ratio, as a logarithm
_MOST_SPREADS = 2.0  # that one ratio counts for, so that a passing object weighs no more than the area that it covers
_MOST_IMAGES = 2048
_DEVIATIONS_A_MEDIAN = 1.48  # for a normal distribution: standard deviations, to the median distance from its centre


class Classless(Score):
    """The largest of three parts and three guards, as in `composite`.

    - Content: the log Mahalanobis distance of the backbone's last two taps, averaged over the picture.
    - View: how much of a coarse map of the picture's brightness is not as usual. It notices a camera that has moved.
    - Texture and picture are `composite`'s.
    """

    Parameters = CompositeParameters
    needs_classes = False
    memorised = (0, 0, 0, 0, 0, 0)
    mixture = Mixture(  # on content, texture, view and picture
        recipes=np.array([[1.0, 0.5, 0.0, 0.0], [0.0, 0.0, 1.0, 0.0], [0.0, 0.5, 0.0, 1.0]]),
        weights=np.array([1.0, 0.8, 0.8]),
        least_tails=np.array([0.02, 0.02, 0.15, 0.2]),
        least_part_tails=np.array([0.0, 1.0, 0.0]),  # so that in a still view a tenth of the map must change
    )
    parts = (
        replace(CONTENT_PART, meaning="it shows other things than usual", slope=CONTENT_SLOPE),
        Part("view", "things are not where they usually are", UNFAMILIAR, CONTENT_SLOPE),
        *PICTURE_PARTS,
    )

    def __init__(self, anatomy: Anatomy, chosen: Any = None) -> None:
        super().__init__(anatomy, chosen)
        self._whitened = {"content": content_features(anatomy), "texture": texture_features(anatomy)}

    def fit(self, rows: Rows) -> Statistics:
        statistics = fit_picture(rows, self.anatomy.pixels)
        for name, features in self._whitened.items():
            statistics |= fit_whitening(rows, features, name, FEATURE_SHRINKAGE)
        for view in map(rows.sample(_MOST_IMAGES).read, view_features(self.anatomy)):
            statistics["view centre"] = centre = np.median(view, axis=0)
            statistics["view spread"] = _DEVIATIONS_A_MEDIAN * np.median(np.abs(view - centre), axis=0) + _LEAST_SPREAD
        return statistics

    def emit(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        distances = [whitened_length(op, features, statistics, name) for name, features in self._whitened.items()]
        columns, pixels = [op.Log(op.Max(op.join(distances), TINY))], self.anatomy.pixels
        if pixels is not None:
            view, picture = op.take_joined(view_features(self.anatomy)), picture_statistics(pixels)
            moves = op.Div(op.Abs(op.Sub(view, statistics["view centre"])), statistics["view spread"])
            columns.append(op.ReduceMean(op.Min(moves, _MOST_SPREADS), axes=[1]))
            columns += [whitened_length(op, [picture], statistics, "picture"), op.take(picture)]
        count = self.mixture.measured.stop
        measures = np.eye(len(distances) if pixels is None else count, count)
        return op.MatMul(op.join(columns), linalg.block_diag(measures, exposure_matrix(pixels)))

    def fit_combination(self, measures: Array) -> Statistics:
        return self.mixture.fit(measures)

    def emit_parts(self, op: Builder, measures: Value, statistics: Statistics) -> Value:
        return op.Gemm(measures, statistics["mixing"], statistics["offset"])
