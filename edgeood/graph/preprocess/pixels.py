"""How a network's input holds a picture, and a few statistics of that picture."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, prod

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike
from onnx_ir import Value

from edgeood.arrays import Array, Shape
from edgeood.graph.core.builder import Builder
from edgeood.graph.preprocess.inputs import network_input

PATCH = 4  # pixels a side
_FLAT = np.full((PATCH, PATCH), 1 / PATCH**2)
_PATCHES_A_SIDE = 14  # at most, about; a thin sample tells a picture's level and sharpness as well as all of it
# Added under each logarithm, so that it does not magnify rounding and a sensor's noise. Grey pictures have no colour.
_FLOOR, _COLOUR_FLOOR = 0.002, 0.008
_VIEW_FLOOR = 0.02  # under the logarithm
_SAMPLES_A_CELL = 6  # a side, at least


@dataclass(frozen=True)
class Padding:
    """A letterbox's."""

    value: float  # in 0..1
    is_centred: bool  # or at the bottom and the right


@dataclass(frozen=True)
class PixelLayout:
    """input = pixel * scale + shift, for pixels in 0..1 and each channel in the network's order."""

    size: tuple[int, int]
    channels_last: bool
    scale: tuple[float, ...]
    shift: tuple[float, ...]
    shape: Shape  # of one input, which may be flat
    padding: Padding | None = None

    def to_pixels(self, image: Array) -> Array:
        """One input as [height, width, channels] in 0..1."""
        image = image.reshape(self._picture_shape)
        values = image if self.channels_last else np.moveaxis(image, 0, -1)
        return np.asarray((values - np.array(self.shift, np.float32)) / np.array(self.scale, np.float32))

    def to_input(self, pixels: Array, dtype: DTypeLike = np.float32) -> Array:
        values = pixels * np.array(self.scale, np.float32) + np.array(self.shift, np.float32)
        values = np.reshape(values if self.channels_last else np.moveaxis(values, -1, 0), self.shape)
        return np.asarray(np.rint(values).clip(0, 255) if dtype == np.uint8 else values, dtype, order="C")

    def changed(self, image: Array, change: Callable[[Array], Array]) -> Array:
        """One input, after a change of its pixels. Whatever happens to a camera, a letterbox's bars stay."""
        pixels, area = self.to_pixels(image), (slice(None), slice(None))
        if self.padding is not None:
            rows, columns = np.nonzero((np.abs(pixels - self.padding.value) > 0.5 / 255).any(axis=2))
            area = (slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1)) if len(rows) else area
        pixels[area] = change(pixels[area].copy())
        return self.to_input(pixels, image.dtype)

    @property
    def statistics_width(self) -> int:
        return len(self.scale) + len(_varying_filters(len(self.scale))[0])

    def statistics(self, op: Builder) -> Value:
        """Logarithms of each channel's mean, then of the mean deviations of brightness, colour and edges."""
        return op.Log(op.Flatten(op.GlobalAveragePool(self._patch_sizes(op))))

    def evenness(self, op: Builder) -> Value:
        """The mean and the largest logarithm of the same, over the patches. A partial cover lowers only the mean."""
        logs = op.Log(self._patch_sizes(op))
        return op.Flatten(op.join([op.GlobalAveragePool(logs), op.GlobalMaxPool(logs)]))

    def _patch_sizes(self, op: Builder) -> Value:
        return op.shared(self, lambda: self._emit_patch_sizes(op))

    def _emit_patch_sizes(self, op: Builder) -> Value:
        image, depth, size = self.planes(op), len(self.scale), self.size
        if self.padding is not None:  # this part has no bars, for frames of up to twice as wide as high, or the reverse
            size = max(PATCH, size[0] // 2), max(PATCH, size[1] // 2)
            starts = np.array(size) // 2 * self.padding.is_centred
            image = op.Slice(image, starts, starts + size, [2, 3])
        varying, floors = _varying_filters(depth)
        filters = np.concatenate([np.multiply.outer(np.eye(depth), _FLAT), varying])
        filters /= np.reshape(self.scale, (-1, 1, 1))  # so that, with the offsets, they see pixels
        offsets = -filters.sum(axis=(2, 3)) @ self.shift
        strides = [max(2, side // _PATCHES_A_SIDE) for side in size]
        responses = op.Conv(image, filters, offsets, strides=strides, kernel_shape=[PATCH, PATCH])
        means = op.GlobalAveragePool(responses)
        # Only the varying filters lose their means, so one more average gives both kinds of statistic.
        centres = op.Mul(means, np.repeat([0.0, 1.0], [depth, len(varying)]).reshape(-1, 1, 1))
        floors = np.append(np.full(depth, _FLOOR), floors).reshape(-1, 1, 1)
        return op.Add(op.Abs(op.Sub(responses, centres)), floors)

    def level_and_contrast(self) -> Array:
        """The [statistics, 2] matrix that makes those two logarithms.

        Contrast counts the steps between neighbours too, since a covered lens may still be shaded from side to side.
        """
        depth, matrix = len(self.scale), np.zeros((self.statistics_width, 2))
        matrix[:depth, 0], matrix[[depth, -4, -3], 1] = 1 / depth, 1 / 3
        return matrix

    def edges(self) -> Array:
        """The weights on the statistics that give the logarithm of the mean step between neighbours."""
        return np.asarray(np.eye(self.statistics_width)[[-4, -3]].mean(axis=0))

    def clarity(self) -> Array:
        """The [statistics, 2] matrix for the logarithms of edges over level, and of the finest detail over contrast."""
        unit, level = np.eye(self.statistics_width), self.level_and_contrast()[:, 0]
        return np.column_stack([self.edges() - level, unit[-2:].mean(axis=0) - unit[len(self.scale)]])

    def view_width(self, cells: int) -> int:
        return 2 * prod(count - 1 for count in self._grid(cells)[1])

    def view(self, op: Builder, cells: int) -> Value:
        """The ratios of brightness between neighbours in a grid of at most so many cells a side, as logarithms.

        They tell where things are, and hardly change with the strength of the light.
        """
        cell_size, counts = self._grid(cells)
        # Reading every pixel of a detector's input would cost a hundredth of its time.
        apart = [max(1, cell // _SAMPLES_A_CELL) for cell in cell_size]
        kernel = [cell // step for cell, step in zip(cell_size, apart, strict=True)]
        weights = np.multiply.outer(1 / np.array(self.scale), np.full(kernel, 1 / (len(self.scale) * prod(kernel))))
        offset = _VIEW_FLOOR - weights.sum(axis=(1, 2)) @ self.shift
        grey = op.Conv(
            self.planes(op), weights[None], [offset], kernel_shape=kernel, strides=cell_size, dilations=apart
        )
        grey = op.Slice(grey, [0, 0], counts, [2, 3])
        differences = np.array([[[[-1.0, 1], [0, 0]]], [[[-1, 0], [1, 0]]]])
        return op.Flatten(op.Conv(op.Log(op.Max(grey, _VIEW_FLOOR)), differences, kernel_shape=[2, 2]))

    def planes(self, op: Builder) -> Value:
        """The network's input as float32 [N, channels, height, width]."""
        image = network_input(op)
        image = image if image.dtype == ir.DataType.FLOAT else op.float32(image)
        if self.shape != self._picture_shape:
            image = op.Reshape(image, [-1, *self._picture_shape])
        return op.Transpose(image, perm=[0, 3, 1, 2]) if self.channels_last else image

    def _grid(self, cells: int) -> tuple[list[int], list[int]]:
        """A cell's height and width, and the whole cells down and across."""
        cell_size = [ceil(side / cells) for side in self.size]
        return cell_size, [side // cell for side, cell in zip(self.size, cell_size, strict=True)]

    @property
    def _picture_shape(self) -> Shape:
        return (*self.size, len(self.scale)) if self.channels_last else (len(self.scale), *self.size)


def _varying_filters(depth: int) -> tuple[Array, Array]:
    """[filters, depth, 4, 4] for brightness, colour differences and edges, and each one's floor."""
    step, ripple = np.tile([1, 1, -1, -1], (PATCH, 1)) / 8, np.zeros((PATCH, PATCH))
    ripple[1, :3] = 0.5, -1, 0.5  # the finest detail: blur removes it, and noise adds to it
    grey = np.full(depth, 1 / depth)
    colours = [([1, -1, 0], _FLAT, _COLOUR_FLOOR), ([0, -1, 1], _FLAT, _COLOUR_FLOOR)] if depth == 3 else []
    edges = [(grey, pattern, _FLOOR) for pattern in (step, step.T, ripple, ripple.T)]
    channels, patterns, floors = zip((grey, _FLAT, _FLOOR), *colours, *edges, strict=True)
    return np.einsum("fc,fyx->fcyx", channels, patterns), np.array(floors)
