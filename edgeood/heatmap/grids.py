"""Laying a tap out as the picture is, whether it holds channels first, channels last or tokens."""

from dataclasses import dataclass

from onnx_ir import Value

from edgeood.graph.analyse.pooling import activations
from edgeood.graph.analyse.taps import Tap
from edgeood.graph.core.builder import Builder

_MOST_EXTRA_TOKENS = 9  # a class token, and a distillation token or up to eight registers
_MOST_STRETCH = 2  # of a map's proportions against the picture's; past that its axes are not the picture's


@dataclass(frozen=True)
class Grid:
    tap: Tap
    size: tuple[int, int]  # rows and columns

    @property
    def cells(self) -> int:
        return self.size[0] * self.size[1]

    def read(self, op: Builder) -> Value:
        """[N, channels, rows, columns] in float32."""
        tap, value = self.tap, op.float32(activations(op, self.tap))
        if tap.channel_axis > 1:
            value = op.Transpose(value, perm=[0, tap.channel_axis, *tap.position_axes])
        if extra := tap.positions - self.cells:
            # Tokens that are no part of the picture come first, unless the class token shows that they come last.
            first = 0 if (tap.token or 0) >= self.cells else extra
            value = op.Slice(value, [first], [first + self.cells], [2])
        return value if len(tap.shape) == 3 else op.Reshape(value, [-1, tap.channels, *self.size])


def find_grid(tap: Tap, picture: tuple[int, int]) -> Grid | None:
    """None unless the tap's positions are places in a picture of that size, at least two each way."""
    sides = [tap.shape[axis - 1] for axis in tap.position_axes]
    if tap.positions == 1 or len(sides) > 2:
        return None
    rows, columns = sides if len(sides) == 2 else _token_grid(tap, picture)
    if min(rows, columns) < 2:
        return None
    stretch = rows * picture[1] / (columns * picture[0])
    return Grid(tap, (rows, columns)) if 1 / _MOST_STRETCH <= stretch <= _MOST_STRETCH else None


def _token_grid(tap: Tap, picture: tuple[int, int]) -> tuple[int, int]:
    """The grid of square patches that leaves the fewest tokens over, or (0, 0)."""
    height, width = picture
    strides = range(1, min(picture) + 1)
    exact = [(height // step, width // step) for step in strides if height % step == width % step == 0]
    cut = [(height // step, width // step) for step in strides]
    padded = [(-(-height // step), -(-width // step)) for step in strides]
    overlapping = [(rows - 1, columns - 1) for rows, columns in cut]
    most = tap.positions - (tap.token is not None)
    for grids in (exact, cut + padded + overlapping):
        if fitting := [each for each in grids if tap.positions - _MOST_EXTRA_TOKENS <= each[0] * each[1] <= most]:
            return max(fitting, key=lambda each: each[0] * each[1])
    return 0, 0
