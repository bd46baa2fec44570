"""Groups of nodes that several methods share."""

import numpy as np
from onnx_ir import Value

from edgeood.arrays import Array
from edgeood.graph.analyse.head import Head
from edgeood.graph.core.builder import Builder
from edgeood.scores.core.fitting import TINY


def length(op: Builder, vectors: Value) -> Value:
    """Never zero, so that it can divide."""
    return op.Max(op.ReduceL2(vectors, axes=[1]), TINY)


def unit_length(op: Builder, vectors: Value) -> Value:
    return op.Div(vectors, length(op, vectors))


def negative_energy(op: Builder, logits: Value) -> Value:
    """-log Σ exp(logits). The largest is taken out first, since not every runtime's ReduceLogSumExp does so."""
    largest = op.ReduceMax(logits, axes=[1])
    return op.Neg(op.Add(largest, op.Log(op.ReduceSum(op.Exp(op.Sub(logits, largest)), axes=[1]))))


def apply_head(op: Builder, embedding: Value, head: Head) -> Value:
    return op.Gemm(embedding, head.weights, head.bias)


class ClassWeights:
    """Σ_y softmax_y ⟨z, table_y⟩, for tables that have a row for each of `classes` and count others as zero.

    With many classes that product is bound by memory at batch 1, so it may cover only the `likeliest` few.
    """

    def __init__(self, op: Builder, probabilities: Value, classes: Array, count: int, likeliest: int | None) -> None:
        self._op = op
        self._padded = len(classes) < count
        self._rows: Value | None = None
        self.likeliest: tuple[Value, Value] | None = None
        if likeliest is None or len(classes) <= likeliest:
            self._weights = op.Gather(probabilities, classes, axis=1) if self._padded else probabilities
            return
        self._weights, self._rows = self.likeliest = op.top(probabilities, likeliest)
        if self._padded:
            self._rows = op.Gather(row_of_class(classes, count), self._rows)

    def project(self, vectors: Value, table: Array) -> Value:
        op = self._op
        if self._rows is None:
            products = op.MatMul(vectors, table.T)
        else:
            rows = op.Gather(np.pad(table, [(0, int(self._padded)), (0, 0)]), self._rows)
            products = op.Flatten(op.MatMul(rows, op.Unsqueeze(vectors, axes=[2])))
        return op.ReduceSum(op.Mul(self._weights, products), axes=[1])


def row_of_class(classes: Array, count: int) -> Array:
    """Each class's row in a table of `classes`. The others get the row after the last."""
    rows = np.full(count, len(classes))
    rows[classes] = np.arange(len(classes))
    return rows
