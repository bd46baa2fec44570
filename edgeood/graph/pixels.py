"""How a network's input holds a picture, and a few statistics of that picture."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from edgeood.arrays import Array
from edgeood.graph.builder import Builder
from edgeood.graph.inputs import network_input

PATCH = 4  # pixels a side
_EDGE_FILTERS = 4
_PATCHES_A_SIDE = 14  # at most, about; a thin sample tells a picture's level and sharpness as well as all of it
# Added under each logarithm, so that it does not magnify rounding and a sensor's noise. Grey pictures have no colour.
_FLOOR, _COLOUR_FLOOR = 0.004, 0.015


@dataclass(frozen=True)
class PixelLayout:
    """input = pixel * scale + shift, for pixels in 0..1 and each channel in the network's order."""

    size: tuple[int, int]
    channels_last: bool
    scale: tuple[float, ...]
    shift: tuple[float, ...]

    def to_pixels(self, image: Array) -> Array:
        """One input as [height, width, channels] in 0..1."""
        values = image if self.channels_last else np.moveaxis(image, 0, -1)
        return np.asarray((values - np.array(self.shift, np.float32)) / np.array(self.scale, np.float32))

    def to_input(self, pixels: Array) -> Array:
        values = pixels * np.array(self.scale, np.float32) + np.array(self.shift, np.float32)
        return np.asarray(values if self.channels_last else np.moveaxis(values, -1, 0))

    @property
    def statistics_width(self) -> int:
        return 2 * len(_filters(len(self.scale))[0])

    def statistics(self, op: Builder) -> Value:
        """For each channel, colour difference and edge filter: the log of its mean, and of its mean deviation."""
        image = network_input(op)
        image = image if image.dtype == ir.DataType.FLOAT else op.float32(image)
        if self.channels_last:
            image = op.Transpose(image, perm=[0, 3, 1, 2])
        filters, offsets = _filters(len(self.scale))
        filters = filters / np.reshape(self.scale, (-1, 1, 1))  # so that they see pixels
        offsets = offsets - filters.sum(axis=(2, 3)) @ self.shift
        strides = [max(2, side // _PATCHES_A_SIDE) for side in self.size]
        responses = op.Conv(image, filters, offsets, strides=strides, kernel_shape=[PATCH, PATCH])
        means = op.GlobalAveragePool(responses)
        deviations = op.GlobalAveragePool(op.Abs(op.Sub(responses, means)))
        floors = np.full((2, len(filters)), _FLOOR)
        floors[1, len(self.scale) : -_EDGE_FILTERS] = _COLOUR_FLOOR
        return op.Log(op.Add(op.Abs(op.Flatten(op.Concat(means, deviations, axis=1))), floors.ravel()))

    def level_and_contrast(self) -> Array:
        """The [statistics, 2] matrix that gives those two logarithms, as means over the channels."""
        is_channel = np.arange(self.statistics_width // 2) < len(self.scale)
        return np.kron(np.eye(2), is_channel[:, None]) / len(self.scale)


def _filters(depth: int) -> tuple[Array, Array]:
    """[filters, depth, 4, 4], and offsets that keep the means of the signed ones away from zero."""
    flat, step = np.full((PATCH, PATCH), 1 / PATCH**2), np.tile([1, 1, -1, -1], (PATCH, 1)) / 8
    ripple = np.zeros((PATCH, PATCH))
    ripple[1, :3] = 0.5, -1, 0.5  # the finest detail: blur removes it, and noise adds to it
    channels, grey = np.eye(depth), np.full(depth, 1 / depth)
    signed = [(each - channels[1], flat) for each in channels[::2]] if depth == 3 else []
    signed += [(grey, pattern) for pattern in (step, step.T, ripple, ripple.T)]
    filters = [np.multiply.outer(*pair) for pair in [*((each, flat) for each in channels), *signed]]
    return np.array(filters), np.repeat([0.0, 1.0], [depth, len(signed)])
