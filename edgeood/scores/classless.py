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


class Classless(Score):
    """The largest of three parts and three guards, as in `composite`. Each measure is a Mahalanobis distance.

    - Content: of the backbone's last two taps, averaged over the picture.
    - View: of a coarse map of the last one. It knows where things usually are, and so notices a camera that has moved.
    - Texture and picture are `composite`'s.
    """

    Parameters = CompositeParameters
    needs_classes = False
    memorised = (0, 0, 0, 0, 0, 0)
    mixture = Mixture(
        recipes=np.array([[1.0, 0.0, 0.5, 0.0], [0.0, 1.0, 0.0, 0.0], [0.0, 0.0, 0.5, 1.0]]),
        weights=np.array([1.0, 0.8, 0.8]),
        least_tails=np.array([0.02, 0.02, 0.02, 0.2]),
    )
    parts = (
        replace(CONTENT_PART, meaning="it shows other things than usual", slope=CONTENT_SLOPE),
        Part("view", "things are not where they usually are", UNFAMILIAR, CONTENT_SLOPE),
        *PICTURE_PARTS,
    )

    def __init__(self, anatomy: Anatomy, chosen: Any = None) -> None:
        super().__init__(anatomy, chosen)
        content = content_features(anatomy)
        self._read = {
            "content": content,
            "view": view_features(anatomy) or content,
            "texture": texture_features(anatomy),
        }
        self._picture = [] if anatomy.pixels is None else [picture_statistics(anatomy.pixels)]

    def fit(self, rows: Rows) -> Statistics:
        statistics = fit_picture(rows, self.anatomy.pixels)
        for name, features in self._read.items():
            statistics |= fit_whitening(rows, features, name, FEATURE_SHRINKAGE)
        return statistics

    def emit(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        distances = [whitened_length(op, features, statistics, name) for name, features in self._read.items()]
        picture = [whitened_length(op, self._picture, statistics, "picture")] if self._picture else []
        columns = [op.Log(op.Max(op.join(distances), TINY)), *picture, *map(op.take, self._picture)]
        measures = np.eye(len(distances) + len(picture), self.mixture.measured.stop)
        return op.MatMul(op.join(columns), linalg.block_diag(measures, exposure_matrix(self.anatomy.pixels)))

    def fit_combination(self, measures: Array) -> Statistics:
        return self.mixture.fit(measures)

    def emit_parts(self, op: Builder, measures: Value, statistics: Statistics) -> Value:
        return op.Gemm(measures, statistics["mixing"], statistics["offset"])
