"""How like the rejected examples an input is: a linear discriminant, and a small ball around each that it misses."""

import numpy as np
from onnx_ir import Value
from scipy import linalg

from edgeood.arrays import Array
from edgeood.graph.anatomy import Anatomy
from edgeood.graph.builder import Builder
from edgeood.scores.base import Statistics
from edgeood.scores.features import Feature, ScoreBuilder, pooled, texture_features
from edgeood.scores.fitting import mean_and_spread, raw
from edgeood.scores.rows import Rows

RIDGE = 3e-4  # for vectors of about unit length; stronger ones found fewer images of the examples' classes


def likeness_features(anatomy: Anatomy) -> list[Feature]:
    """Fine-tuning drops from the embedding much of what tells a new class, so earlier taps join it."""
    return list(dict.fromkeys([pooled(anatomy.embedding), *map(pooled, anatomy.body[-2:]), *texture_features(anatomy)]))


def fit_scaling(normal: Rows, anatomy: Anatomy) -> Statistics:
    """It gives each feature the same say, and a normal image a length of about 1."""
    features = likeness_features(anatomy)
    centres, spreads = zip(*(mean_and_spread(normal, raw(each)) for each in features), strict=True)
    scales = [1 / (each * np.sqrt(len(each) * len(features))) for each in spreads]
    return {"likeness centre": np.hstack(centres), "likeness scale": np.hstack(scales)}


def scaled(op: ScoreBuilder, anatomy: Anatomy, statistics: Statistics) -> Value:
    joined = op.take_joined(likeness_features(anatomy))
    return op.Mul(op.Sub(joined, statistics["likeness centre"]), statistics["likeness scale"])


def fit_discriminant(normal: Array, rejected: Array) -> Statistics:
    """Ridge regression of 0 and 1 on scaled vectors, in which both kinds weigh the same."""
    vectors, counts = np.vstack([normal, rejected]).astype(np.float64), [len(normal), len(rejected)]
    kernel = vectors @ vectors.T + 1 + np.diag(2 * RIDGE * np.repeat(counts, counts))
    dual = linalg.cho_solve(linalg.cho_factor(kernel), np.repeat([0.0, 1.0], counts))
    return {"likeness weights": (dual @ vectors)[:, None], "likeness bias": dual.sum(keepdims=True)}


def discriminant(op: Builder, vectors: Value, statistics: Statistics) -> Value:
    return op.Gemm(vectors, statistics["likeness weights"], statistics["likeness bias"])


def fit_balls(examples: Array, radii: Array, edge: float, height: float) -> Statistics:
    """For edge + height (1 - |x - example|² / radius²), which is linear in x and |x|²."""
    examples, steepness = examples.astype(np.float64), height / np.square(radii)
    weights = np.vstack([2 * examples.T, -np.ones(len(examples))]) * steepness
    return {"ball weights": weights, "ball bias": edge + height - steepness * np.square(examples).sum(axis=1)}


def nearest_ball(op: Builder, vectors: Value, statistics: Statistics) -> Value:
    extended = op.join([vectors, op.ReduceSum(op.Mul(vectors, vectors), axes=[1])])
    return op.ReduceMax(op.Gemm(extended, statistics["ball weights"], statistics["ball bias"]), axes=[1])
