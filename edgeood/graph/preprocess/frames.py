"""Putting the resize and the crop in front of a graph, so that it takes a camera's frames as they come.

TensorRT has no antialiased Resize. But the filter is separable, so it is two banded matrix products.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from edgeood.data.preprocessing import Preprocessing
from edgeood.data.resize import bands_of
from edgeood.data.resize.bands import BLOCK, Band, Bands
from edgeood.graph.core.builder import Builder

_LUMA = np.array([19595, 38470, 7471]) / 2**16  # as Pillow weighs red, green and blue


def take_frames(model: ir.Model, steps: Preprocessing, size: tuple[int, int], channels: str = "rgb") -> ir.Model:
    """A copy of what `take_pixels` made, whose input is uint8 [N, height, width, 3], or [..., 1] for `gray`.

    `size` and `channels` are the camera's. The network gets the pixels that `steps` would make of such a frame.
    """
    op, depth = Builder(model.clone()), 1 if channels == "gray" else 3

    def front(frame: Value) -> Value:
        value = op.float32(frame)  # a cast is all that TensorRT does with uint8
        if depth > steps.depth:
            luma = _LUMA[::-1] if channels == "bgr" else _LUMA
            value = op.Floor(op.Add(op.MatMul(value, luma[:, None]), 0.5))
        value = _fitted(op, value, steps, size, min(depth, steps.depth))
        if steps.depth == 3 and channels != "rgb":
            value = op.Gather(value, [2, 1, 0] if channels == "bgr" else [0, 0, 0], axis=1)
        return op.Transpose(value, perm=[0, 2, 3, 1])

    return op.replace_input([*size, depth], ir.DataType.UINT8, front)


def _fitted(op: Builder, value: Value, steps: Preprocessing, size: tuple[int, int], depth: int) -> Value:
    """From [N, H, W, C] to planes, [N, C, H, W]."""
    rows, columns = steps.axes(*size)
    if rows.step == columns.step == 1:
        value = op.Transpose(_part(op, value, rows.wanted, columns.wanted), perm=[0, 3, 1, 2])
    else:
        value = _resized(op, value, bands_of(rows, columns, steps.interpolation, steps.resizer), depth)
    if steps.letterbox is None:
        return value
    top, left = steps.corner(rows, columns)
    bottom, right = steps.size[0] - top - rows.kept, steps.size[1] - left - columns.kept
    return op.Pad(value, [0, 0, top, left, 0, 0, bottom, right], float(steps.letterbox.value))


def _resized(op: Builder, value: Value, bands: Bands, depth: int) -> Value:
    down, across, is_down_first = bands
    value = _part(op, value, down.span, across.span)
    first, second = (down, across) if is_down_first else (across, down)
    value = value if is_down_first else op.Transpose(value, perm=[0, 2, 1, 3])
    value = _turned_product(op, value, first, second.length * depth)
    value = _turned_product(op, value, second, depth * first.kept)
    planes = op.Reshape(value, [0, depth, first.kept, second.kept])
    return planes if is_down_first else op.Transpose(planes, perm=[0, 1, 3, 2])


def _turned_product(op: Builder, value: Value, band: Band, length: int) -> Value:
    """The band over lines of that length, rounded to levels, as [N, length, kept]. The next axis then leads."""
    lines = op.Gather(op.Reshape(value, [0, band.length, length]), band.lines, axis=1)
    sums = op.Reshape(op.MatMul(band.weights / band.total, lines), [0, len(band.lines) * BLOCK, length])
    kept = op.Slice(sums, [0], [band.kept], [1]) if band.kept % BLOCK else sums
    return op.Transpose(op.Clip(op.Floor(op.Add(kept, 0.5)), 0.0, 255.0), perm=[0, 2, 1])


def _part(op: Builder, value: Value, rows: slice, columns: slice) -> Value:
    return op.Slice(value, [rows.start, columns.start], [rows.stop, columns.stop], [1, 2])
