"""Where in the picture an image is unfamiliar."""

from dataclasses import dataclass
from functools import reduce
from math import ceil, prod, sqrt

import numpy as np
from onnx_ir import Value

from edgeood.arrays import Array, spread
from edgeood.errors import NotApplicableError
from edgeood.graph.anatomy import Anatomy
from edgeood.graph.core.builder import Builder
from edgeood.heatmap.grids import Grid, find_grid
from edgeood.names import WORST_SCORE

FLOOR = 0.1  # under the logarithm, in a response's usual deviations
_SIDE = 16  # cells of a square map; a finer tap is averaged down to this or fewer
_MOST_LAYERS = 4
_MOST_CHANNELS = 128  # of a tap; so neither the fit nor the statistics grow with the network's width
_USEFUL_CELLS = range(4 * 4, 64 * 64 + 1)  # a coarser tap cannot tell where, and a finer one is dear to read


@dataclass(frozen=True)
class Layer:
    """A tap, cut down to a bounded number of cells and channels."""

    grid: Grid

    @property
    def step(self) -> int:
        return min(ceil(sqrt(self.grid.cells) / _SIDE), *self.grid.size)

    @property
    def size(self) -> tuple[int, int]:
        return self.grid.size[0] // self.step, self.grid.size[1] // self.step

    def read(self, op: Builder) -> Value:
        value, channels = self.grid.read(op), self.grid.tap.channels
        if self.step > 1:
            value = op.AveragePool(value, kernel_shape=[self.step] * 2, strides=[self.step] * 2)
        return op.Gather(value, spread(channels, _MOST_CHANNELS), axis=1) if channels > _MOST_CHANNELS else value

    def resample(self, op: Builder, cells: Value, shape: tuple[int, int]) -> Value:
        """Linearly, to `shape` over the whole picture. Resize would not know of rows that pooling left out."""
        matrices = []
        for count, own, side in zip(shape, self.size, self.grid.size, strict=True):
            places = ((np.arange(count) + 0.5) * side / (count * self.step) - 0.5).clip(0, own - 1)
            matrices.append(np.maximum(0, 1 - np.abs(places[:, None] - np.arange(own))))
        return op.MatMul(matrices[0], op.MatMul(cells, matrices[1].T))


@dataclass(frozen=True)
class Responses:
    """What is fitted for one layer."""

    filters: Array  # A beside B
    offsets: Array
    weights: Array  # u, then v


@dataclass(frozen=True)
class HeatmapStatistics:
    layers: tuple[Responses, ...]
    usual_cell: Array
    usual_peak: Array
    floor: float = FLOOR
    smoothing: float = 1.4  # cells: a Gaussian's standard deviation


class Heatmap:
    """Σ over layers of u · z + v · log(around(|z|) + 0.1), smoothed, where z = A x + B (x - around(x)) + c.

    x is a tap at one cell, and around(x) its mean over 3 x 3 cells. The responses z are the directions in which a
    foreign patch moves them most, against how they vary on normal images. The usual cell of a normal image is near 0,
    and its usual peak near 1.

    Every cell is judged alike, so the statistics hold no picture of the scene. For the same reason a familiar thing in
    the wrong place, or a missing one, shows only by how it differs from its surroundings.
    """

    def __init__(self, anatomy: Anatomy) -> None:
        if anatomy.pixels is None:
            raise NotApplicableError("A heatmap needs a grey or colour picture, and this network's input is not one.")
        self.pixels = anatomy.pixels
        self.layers = _choose_layers(anatomy, self.pixels.size)
        height, width = self.pixels.size
        scale = min(1, _SIDE / sqrt(prod(self.pixels.size)))
        self.shape = max(2, round(height * scale)), max(2, round(width * scale))

    def smoothing(self, statistics: HeatmapStatistics) -> list[Array]:
        """For rows and for columns, a Gaussian filter as a matrix."""
        return [_smoothing(count, statistics.smoothing) for count in self.shape]

    def emit(self, op: Builder, statistics: HeatmapStatistics) -> Value:
        """The [N, h, w] map, higher where the image is less familiar."""
        down, across = self.smoothing(statistics)
        excess = op.Sub(self.evidence(op, statistics), statistics.usual_cell)
        value = op.MatMul(down, op.MatMul(excess, across.T / statistics.usual_peak))
        # The network itself may overflow, above all in float16. Every comparison with NaN is false.
        return op.Where(op.Less(op.Abs(value), WORST_SCORE), value, WORST_SCORE)

    def evidence(self, op: Builder, statistics: HeatmapStatistics) -> Value:
        """[N, h, w], before it is centred, smoothed and scaled."""
        parts = [self._evidence_of(op, statistics, index) for index in range(len(self.layers))]
        return op.Squeeze(reduce(op.Add, parts), axes=[1])

    def _evidence_of(self, op: Builder, statistics: HeatmapStatistics, index: int) -> Value:
        layer, fitted = self.layers[index], statistics.layers[index]
        (own, contrast), cells = np.split(fitted.filters, 2, axis=1), layer.read(op)
        # Averaging commutes with the filters, and there are fewer responses than channels.
        nearby = around(op, _mix(op, cells, contrast))
        responses = op.Sub(_mix(op, cells, own + contrast, fitted.offsets), nearby)
        return layer.resample(op, _mix(op, cues_of(op, responses, statistics.floor), fitted.weights[None]), self.shape)


def cues_of(op: Builder, responses: Value, floor: float) -> Value:
    return op.join([responses, op.Log(op.Add(around(op, op.Abs(responses)), floor))])


def around(op: Builder, cells: Value) -> Value:
    """The mean of each cell and those of its eight neighbours that exist."""
    return op.AveragePool(cells, kernel_shape=[3, 3], pads=[1] * 4)


def _mix(op: Builder, cells: Value, matrix: Array, *offsets: Array) -> Value:
    return op.Conv(cells, matrix[..., None, None], *offsets, kernel_shape=[1, 1])


def _smoothing(count: int, deviation: float) -> Array:
    distances = np.subtract.outer(np.arange(count), np.arange(count)) / deviation
    weights = np.exp(-(distances**2) / 2) * (np.abs(distances) < 5)  # denormal numbers would slow the product
    # Rows of one length, not of one sum: a mean of fewer cells varies more, which would draw peaks to the borders.
    return np.asarray(weights / np.linalg.norm(weights, axis=1, keepdims=True))


def _choose_layers(anatomy: Anatomy, picture: tuple[int, int]) -> list[Layer]:
    """From the first two thirds of the network, since a later cell has seen most of the picture."""
    grids = [grid for tap in anatomy.hidden if (grid := find_grid(tap, picture))]
    if not grids:
        cure = " Add an earlier layer to --taps." if anatomy.user_chose_taps else ""
        raise NotApplicableError(f"A heatmap needs a tap that is laid out as the picture is, and none is.{cure}")
    grids = [grid for grid in grids if grid.cells in _USEFUL_CELLS] or grids
    early = grids[: max(_MOST_LAYERS, 2 * len(grids) // 3)]
    return [Layer(early[index]) for index in spread(len(early), _MOST_LAYERS)]
