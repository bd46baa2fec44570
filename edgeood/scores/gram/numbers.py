"""One number for each channel and order of a tap's Gram matrices, without overflow.

G_p = |F^p (F^p)ᵀ|^(1/p) is homogeneous of degree 2 in F. So each image's F is scaled to a fixed largest value before
the powers, and the scale comes back afterwards. What is returned is √G, which fits float32 whenever F does.
"""

from dataclasses import dataclass
from itertools import pairwise
from math import gcd, prod

import numpy as np
from onnx_ir import Value

from edgeood.graph.analyse.pooling import activations
from edgeood.graph.analyse.taps import Tap
from edgeood.graph.core.builder import Builder
from edgeood.scores.gram.parameters import GramParameters

_BLOCK = 128  # rows of a Gram matrix made at once
_SMALLEST_SCALE = 1e-36  # still a normal float32, so that a blank tap can be divided by it


@dataclass(frozen=True)
class GramNumbers:
    tap: Tap
    options: GramParameters

    @property
    def channels(self) -> int:
        """As in scio, 1-D and 2-D activations are one channel, unless they are tokens and the options say otherwise."""
        is_tokens = len(self.tap.shape) == 2 and self.tap.channel_axis == 2
        is_map = len(self.tap.shape) > 2 or (is_tokens and self.options.gram_tokens == "channels")
        return self.tap.channels if is_map and self.tap.positions > 1 else 1

    @property
    def positions(self) -> int:
        return prod(self.tap.shape) // self.channels

    @property
    def separates(self) -> bool:
        return self.options.separate_diagonal and self.channels > 1

    @property
    def groups(self) -> int:
        """The result is this many runs of one number a channel."""
        return self.options.max_gram_order * (2 if self.separates else 1)

    def emit(self, op: Builder) -> Value:
        source = activations(op, self.tap)
        producer = source.producer()
        non_negative = producer is not None and producer.op_type == "Relu"
        matrix = op.float32(source)
        if self.channels > 1 and self.tap.channel_axis > 1:
            matrix = op.Transpose(matrix, perm=[0, self.tap.channel_axis, *self.tap.position_axes])
        matrix = op.Reshape(matrix, [-1, self.channels, self.positions])

        # The largest value is put as high as the sums allow, which leaves the most room against underflow.
        orders = self.options.max_gram_order
        top = min((1e37 / prod(self.tap.shape)) ** (1 / (2 * orders)), 1e6)
        sizes = matrix if non_negative else op.Abs(matrix)
        largest = op.Max(op.ReduceMax(op.GlobalMaxPool(sizes), axes=[1]), _SMALLEST_SCALE * top)
        step = op.Div(largest, top)
        scaled = power = op.Div(matrix, step)

        numbers = []
        for order in range(1, orders + 1):
            power = scaled if order == 1 else op.Mul(power, scaled)
            numbers += self._reduce(op, power, signed=order % 2 == 1 and not non_negative)
        exponents = np.repeat(0.5 / np.arange(1, orders + 1), self.channels * self.groups // orders)
        roots = op.Pow(op.Abs(op.Flatten(op.join(numbers))), exponents)
        if self.options.act_norm is None:
            return op.Mul(roots, op.Flatten(step))
        return op.Div(roots, self._norm(op, op.Div(sizes, largest), top))

    def _norm(self, op: Builder, sizes: Value, top: float) -> Value | float:
        """The norm of the scaled activations, from `sizes` whose largest is 1."""
        order = self.options.act_norm
        if order is None or np.isinf(order):
            return top
        total = op.ReduceSum(op.Pow(op.Flatten(sizes), float(order)), axes=[1])
        return op.Mul(op.Pow(op.Max(total, 1.0), 1 / order), top)

    def _reduce(self, op: Builder, power: Value, *, signed: bool) -> list[Value]:
        """[N, C, 1] for the rows of power powerᵀ: one reduction, or the diagonal and a reduction of the rest."""
        if self.channels == 1:
            return [op.ReduceSumSquare(power, axes=[2])]
        by_rows = (
            self._row_maxima(op, power, signed) if self.options.gram_reduce == "max" else self._row_sums(op, power)
        )
        return [op.ReduceSumSquare(power, axes=[2]), by_rows] if self.separates else [by_rows]

    def _row_sums(self, op: Builder, power: Value) -> Value:
        """Σ_j ⟨f_i, f_j⟩ = ⟨f_i, Σ_j f_j⟩ needs no C x C matrix."""
        if self.separates:
            # Subtracting the diagonal afterwards would cancel all the digits where one channel dominates.
            before, after = (op.CumSum(power, 1, exclusive=1, reverse=reverse) for reverse in (0, 1))
            return op.ReduceSum(op.Mul(power, op.Add(before, after)), axes=[2])
        totals = op.MatMul(np.ones((1, self.channels)), power)
        return op.Reshape(op.MatMul(totals, op.Transpose(power, perm=[0, 2, 1])), [-1, self.channels, 1])

    def _row_maxima(self, op: Builder, power: Value, signed: bool) -> Value:
        """The matrix is symmetric, so only the blocks from its diagonal on are made. Each serves rows and columns."""
        edges = np.linspace(0, self.channels, min(8, -(-self.channels // _BLOCK)) + 1).round().astype(int).tolist()
        finished = []
        pending = None  # for the channels still to come, their maxima against those before
        for first, last in pairwise(edges):
            rest = op.Slice(power, [first], [self.channels], [1]) if first else power
            rows = rest if last == self.channels else op.Slice(power, [first], [last], [1])
            block = op.MatMul(rows, op.Transpose(rest, perm=[0, 2, 1]))
            block = op.Abs(block) if signed else block
            if self.separates:
                block = op.Mul(block, 1 - np.eye(last - first, self.channels - first))
            maxima = op.Flatten(op.GlobalMaxPool(block))  # several times as fast as ReduceMax on the CPU
            finished.append(maxima if pending is None else op.Max(maxima, op.Slice(pending, [0], [last - first], [1])))
            if last < self.channels:
                # In two steps, since ONNX Runtime's kernel is three times as slow on a lone matrix.
                parts = op.Reshape(block, [0, gcd(last - first, 8), -1, self.channels - first])
                columns = op.ReduceMax(op.ReduceMax(parts, axes=[2], keepdims=0), axes=[1], keepdims=0)
                columns = columns if pending is None else op.Max(columns, pending)
                pending = op.Slice(columns, [last - first], [self.channels], [1])
        return op.Unsqueeze(op.join(finished), axes=[2])
