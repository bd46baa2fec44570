"""Where a picture comes to lie in the network's input."""

from dataclasses import dataclass

from edgeood.arrays import Array


@dataclass(frozen=True)
class Placement:
    """The picture's point (x, y) is at (x * scale_x + left, y * scale_y + top) in the input."""

    height: int  # of the picture
    width: int
    input_height: int
    input_width: int
    scale_y: float = 1
    scale_x: float = 1
    top: int = 0  # negative where it is cropped
    left: int = 0

    @classmethod
    def unchanged(cls, height: int, width: int) -> "Placement":
        return cls(height, width, height, width)

    @property
    def resized_height(self) -> float:
        """Of the part of the input that is not padding."""
        return min(self.height * self.scale_y, self.input_height)

    @property
    def resized_width(self) -> float:
        return min(self.width * self.scale_x, self.input_width)

    @property
    def padded_height(self) -> float:
        """Of the whole input, in the picture's pixels."""
        return self.input_height / self.scale_y

    @property
    def padded_width(self) -> float:
        return self.input_width / self.scale_x

    def in_picture(self, points: Array) -> Array:
        """From [..., 2] points of the input, as x and y."""
        return (points - (self.left, self.top)) / (self.scale_x, self.scale_y)
