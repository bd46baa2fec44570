"""How likely a label is to be wrong: little where known examples are near and agree with the network."""

from dataclasses import dataclass

import numpy as np
from onnx_ir import Value

from edgeood.arrays import Array
from edgeood.graph.anatomy import Anatomy
from edgeood.graph.core.builder import Builder
from edgeood.scores.core.features import Feature, ScoreBuilder, doubt_features, pooled, reject_features
from edgeood.scores.core.kernel import Embedding, emit_kernel


@dataclass(frozen=True)
class Doubt:
    """1 - the evidence for the class that the network chose.

    The evidence is a kernel ridge regression from the late taps to one-hot labels, with a linear term. A class with few
    examples leans on the network's own confidence instead.
    """

    features: tuple[str, ...]  # the keys of those that the embedding reads
    embedding: Embedding
    landmarks: Array
    sharpness: float  # of the kernel
    weights: Array  # [classes, landmarks + dimensions + 1], on the kernel, the embedded vector and the confidence
    offsets: Array  # for each condition, since the examples lie farther from one that has few of them

    def emit(self, op: ScoreBuilder, anatomy: Anatomy, condition: Value | None) -> Value:
        """[N, 1]. `condition` is each input's, if there are several."""
        assert anatomy.logits is not None
        logits = op.take(pooled(anatomy.logits))
        confidence = op.ReduceMax(op.Softmax(logits, axis=1), axes=[1])
        vectors = self.embedding.emit(op, features_by_key(anatomy, self.features))
        chosen = op.Gather(self.weights, op.ArgMax(logits, axis=1, keepdims=0))
        top = 1.0 if condition is None else op.Gather(1 - self.offsets, condition)
        return self.emit_given(op, vectors, confidence, chosen, top)

    def emit_given(
        self, op: Builder, vectors: Value, confidence: Value, chosen: Value, top: Value | float = 1.0
    ) -> Value:
        """`chosen` holds the weights of each input's predicted class."""
        return op.Sub(top, op.ReduceSum(op.Mul(self.emit_terms(op, vectors, confidence), chosen), axes=[1]))

    def emit_terms(self, op: Builder, vectors: Value, confidence: Value) -> Value:
        return op.join([emit_kernel(op, vectors, self.landmarks, self.sharpness), vectors, confidence])

    def emit_evidence(self, op: ScoreBuilder, anatomy: Anatomy) -> Value:
        """[N, classes]: what the examples say of each."""
        vectors = self.embedding.emit(op, features_by_key(anatomy, self.features))
        terms = op.join([emit_kernel(op, vectors, self.landmarks, self.sharpness), vectors])
        return op.MatMul(terms, np.ascontiguousarray(self.weights[:, :-1].T))


def features_by_key(anatomy: Anatomy, keys: tuple[str, ...]) -> list[Feature]:
    """A calibration from an earlier release kept only the features of its rejected examples."""
    known = {each.key: each for each in (*doubt_features(anatomy), *reject_features(anatomy))}
    return [known[key] for key in keys]
