"""Kernel regression on a network's features: a weighted sum of an input's similarity to known examples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx_ir import Value
from scipy import linalg

from edgeood.arrays import Array
from edgeood.graph.core.builder import Builder
from edgeood.graph.core.probe import Nodes
from edgeood.scores.core.features import Feature, ScoreBuilder
from edgeood.scores.core.fitting import TINY, mean_and_spread, raw
from edgeood.scores.core.nodes import unit_length
from edgeood.scores.core.rows import Rows

_DIMENSIONS = 128  # and twice as many with a second opinion, which has more to tell and time to spare
_MOST_IMAGES = 1024
_AT_THE_NEAREST = 0.8  # minus the logarithm of the kernel, between an image and its nearest neighbour


@dataclass(frozen=True)
class Embedding:
    """Features as unit vectors of a few dimensions."""

    centre: Array
    matrix: Array

    @classmethod
    def fit(cls, rows: Rows, features: Sequence[Feature]) -> "Embedding":
        """Each feature gets its weight. The principal directions are kept, and half whitened."""
        rows, weights = rows.sample(_MOST_IMAGES), [each.weight for each in features]
        centres, spreads = zip(*(mean_and_spread(rows, raw(each)) for each in features), strict=True)
        centre, scale = (
            np.hstack(centres),
            np.hstack([np.sqrt(weight / len(each)) / each for each, weight in zip(spreads, weights, strict=True)]),
        )
        values = ((rows.read_joined(features) - centre) * scale).astype(np.float32)
        kept = min(_DIMENSIONS * (1 + (max(weights) > 1)), *values.shape)
        variances, vectors = linalg.eigh(values @ values.T, subset_by_index=[len(values) - kept, len(values) - 1])
        variances = np.maximum(variances, 1e-4 * variances[-1] + TINY)  # below that lies rounding
        return cls(centre, (scale[:, None] * (values.T @ vectors) * variances**-0.75).astype(np.float32))

    def emit(self, op: ScoreBuilder, features: Sequence[Feature]) -> Value:
        return unit_length(op, op.Gemm(op.take_joined(features), self.matrix, -self.centre @ self.matrix))


@dataclass(frozen=True)
class KernelSum:
    """Σ_i weight_i exp(sharpness (x · landmark_i - 1))."""

    landmarks: Array
    sharpness: float
    weights: Array  # [landmarks, outputs]

    def emit(self, op: Builder, vectors: Value) -> Value:
        return op.MatMul(emit_kernel(op, vectors, self.landmarks, self.sharpness), self.weights)


def emit_kernel(op: Builder, vectors: Value, landmarks: Array, sharpness: float) -> Value:
    return op.Exp(op.Gemm(vectors, sharpness * landmarks.T, np.full(len(landmarks), -sharpness)))


def kernel(vectors: Array, landmarks: Array, sharpness: float) -> Array:
    """For a fit, by the graph's own nodes."""
    return Nodes(lambda op, each: emit_kernel(op, each, landmarks, sharpness))(vectors).astype(np.float64)


def nearest_gap(vectors: Array) -> float:
    """1 less the product with the nearest other vector, for the median one."""
    return max(1 - float(np.median((vectors @ vectors.T - 2 * np.eye(len(vectors))).max(axis=1))), 1e-3)


def fit_sharpness(vectors: Array) -> float:
    return _AT_THE_NEAREST / nearest_gap(vectors)
