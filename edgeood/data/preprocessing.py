"""From a decoded image to the network's input. Calibration and prediction both run this code."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from edgeood.arrays import Array
from edgeood.data.placement import Placement
from edgeood.data.rasters import Raster, interleaved, size_of
from edgeood.data.resize import INTERPOLATIONS, RESIZERS, Axis, resize
from edgeood.errors import EdgeoodError, require_choice


@dataclass(frozen=True)
class Letterbox:
    """Scale the picture, up or down, to fit inside the network's size, and pad the rest."""

    value: int = 114  # of the padding, in every channel
    centred: bool = True  # or padded at the bottom and the right

    def __post_init__(self) -> None:
        if isinstance(self.value, bool) or not isinstance(self.value, int) or not 0 <= self.value <= 255:
            raise EdgeoodError(f"A letterbox cannot be padded with {self.value!r}. Give a whole number from 0 to 255.")


@dataclass(frozen=True)
class Preprocessing:
    """Resize, crop the centre or pad to `size`, then (pixel / 255 - mean) / std. Sizes are (height, width)."""

    size: tuple[int, int]
    resize: tuple[int, int]
    keep_ratio: bool  # whether the image is scaled until it covers `resize`, or stretched to it
    mean: tuple[float, ...]  # in R, G, B order, whatever `channels` is
    std: tuple[float, ...]
    interpolation: str = "bilinear"
    channels: str = "rgb"  # or bgr, or gray
    channels_last: bool = False
    crop_rounding: str = "even"  # of a half-pixel margin: torchvision rounds to even, transformers down
    bit_depth: int | None = None  # of pictures that come in 16 bits; None takes them all
    letterbox: Letterbox | None = None  # with one, `keep_ratio` has no effect
    resizer: str = field(default="pillow", compare=False)

    def __post_init__(self) -> None:
        given: object = self.letterbox
        if isinstance(given, Mapping):  # as `asdict` leaves it
            object.__setattr__(self, "letterbox", Letterbox(**given))
        if self.letterbox and tuple(self.resize) != tuple(self.size):
            raise EdgeoodError(
                "A letterbox fits the whole picture in, and crops nothing. Leave out --resize and --crop."
            )
        require_choice("--interpolation", self.interpolation, INTERPOLATIONS)
        require_choice("The resizer", self.resizer, RESIZERS)
        require_choice("--channel-order", self.channels, ("rgb", "bgr", "gray"))
        require_choice("--bit-depth", 16 if self.bit_depth is None else self.bit_depth, range(8, 17))
        if min(self.size) < 1 or any(have < need for have, need in zip(self.resize, self.size, strict=True)):
            raise EdgeoodError(f"Cannot crop {self.size} from an image resized to {self.resize}. Check --resize.")
        if not len(self.mean) == len(self.std) == self.depth:
            raise EdgeoodError(f"The input has {self.depth} channel(s): give --mean and --std as many values, or one.")
        if not (all(abs(value) <= 1 for value in self.mean) and all(0 < value <= 1 for value in self.std)):
            raise EdgeoodError(
                f"A mean of {self.mean} and a std of {self.std} do not fit pixels scaled to 0..1.\n"
                "Divide both by 255. For a model that takes raw 0..255 values, give --mean 0 --std 1/255."
            )

    @property
    def depth(self) -> int:
        return 1 if self.channels == "gray" else 3

    @property
    def crops(self) -> bool:
        """Whether it changes a picture that already has the network's size."""
        return self.resize != self.size

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.size, self.depth) if self.channels_last else (self.depth, *self.size)

    @property
    def affine(self) -> tuple[Array, Array]:
        """Scale and shift that take a 0..255 value to the network's input, in R, G, B order."""
        mean, std = np.array(self.mean), np.array(self.std)
        return (1 / (255 * std)).astype(np.float32), (-mean / std).astype(np.float32)

    def axes(self, height: int, width: int) -> tuple[Axis, Axis]:
        """What becomes of the rows and of the columns of a picture of that size."""
        rows, columns = (
            Axis(source, resized, 0, resized)
            if self.letterbox
            else Axis(source, resized, self._margin(resized - size), size)
            for source, resized, size in zip((height, width), self._resized(height, width), self.size, strict=True)
        )
        return rows, columns

    def corner(self, rows: Axis, columns: Axis) -> tuple[int, int]:
        """The padding above and to the left of the picture."""
        if self.letterbox and self.letterbox.centred:
            return (self.size[0] - rows.kept) // 2, (self.size[1] - columns.kept) // 2
        return 0, 0

    def placement(self, height: int, width: int) -> Placement:
        rows, columns = self.axes(height, width)
        top, left = self.corner(rows, columns)
        scales = rows.resized / height, columns.resized / width
        return Placement(height, width, *self.size, *scales, top - rows.first, left - columns.first)

    def pixels(self, picture: Raster) -> Array:
        """The resized picture, cropped or padded, as uint8 [height, width, channels]."""
        rows, columns = self.axes(*size_of(picture))
        kept = resize(picture, rows, columns, self.interpolation, self.resizer)
        if self.letterbox is None:
            return kept
        top, left = self.corner(rows, columns)
        padded = np.full((*self.size, self.depth), self.letterbox.value, np.uint8)
        padded[top : top + rows.kept, left : left + columns.kept] = kept
        return padded

    def normalise(self, pixels: Array, out: Array) -> None:
        """Write uint8 [height, width, channels] into `out`, one image of the network's input."""
        out = out.reshape(self.shape)  # a view, for a network whose input is flat
        if out.dtype == np.uint8 and self.channels_last:
            out[...] = self.ordered(pixels)
            return
        planes = np.moveaxis(out, -1, 0) if self.channels_last else out
        ordered = planes[::-1] if self.channels == "bgr" else planes
        for channel, (plane, scale, shift) in enumerate(zip(ordered, *self.affine, strict=True)):
            if out.dtype == np.uint8:
                plane[...] = pixels[..., channel]
            else:
                np.multiply(pixels[..., channel], scale, out=plane, dtype=np.float32)
                plane += shift

    def ordered(self, pixels: Array) -> Array:
        """In the network's order of channels, and copied only if need be."""
        return interleaved(pixels[..., ::-1] if self.channels == "bgr" else pixels)

    def describe(self) -> str:
        verb = "scale to cover" if self.keep_ratio else "stretch to"
        crop = f", crop {self.size[0]}x{self.size[1]}" if self.keep_ratio or self.resize != self.size else ""
        if self.letterbox:
            where = "around it" if self.letterbox.centred else "at the bottom and right"
            verb, crop = "scale to fit", f", pad with {self.letterbox.value} {where}"
        mean, std = (" ".join(f"{value:.4g}" for value in values) for values in (self.mean, self.std))
        resize = f"{self.resize[0]}x{self.resize[1]}"
        bits = f"{self.bit_depth} of 16 bits, " if self.bit_depth else ""
        return f"{bits}{verb} {resize} ({self.interpolation}){crop}, {self.channels}, mean {mean}, std {std}"

    def _resized(self, height: int, width: int) -> tuple[int, int]:
        if self.letterbox:
            gain = min(self.size[0] / height, self.size[1] / width)
            return max(round(height * gain), 1), max(round(width * gain), 1)
        if not self.keep_ratio:
            return self.resize
        if self.resize[0] == self.resize[1]:
            short = min(height, width)
            return self.resize[0] * height // short, self.resize[0] * width // short
        ratio = min(height / self.resize[0], width / self.resize[1])
        return round(height / ratio), round(width / ratio)

    def _margin(self, spare: int) -> int:
        return round(spare / 2) if self.crop_rounding == "even" else spare // 2


@dataclass(frozen=True)
class InputSpec:
    """What a graph takes for one image, and how to make it from a picture, if that is known."""

    shape: tuple[int, ...]
    dtype: str
    preprocessing: Preprocessing | None

    def from_frames(self, frames: Array) -> Array:
        """Inputs from uint8 [N, height, width, channels] of the network's size."""
        steps = self.require_preprocessing()
        if len(frames) == 1 and self.dtype == "uint8" and steps.channels_last:  # copying a camera's would take long
            return np.ascontiguousarray(steps.ordered(frames[0])).reshape(1, *self.shape)
        inputs = np.empty((len(frames), *self.shape), self.dtype)
        for frame, row in zip(frames, inputs, strict=True):
            steps.normalise(frame, row)
        return inputs

    @property
    def size(self) -> tuple[int, int]:
        """Height and width, as far as that can be told."""
        if self.preprocessing is not None:
            return self.preprocessing.size
        height, width = (1, 1, *(self.shape[:-1] if self.shape[-1] in (1, 3) else self.shape))[-2:]
        return height, width

    def placement(self, height: int, width: int) -> Placement:
        """Of a picture of that size. A size of 0 stands for an input that was prepared elsewhere."""
        return self.require_preprocessing().placement(height, width) if height else Placement.unchanged(*self.size)

    def require_preprocessing(self) -> Preprocessing:
        if self.preprocessing is None:
            raise EdgeoodError(
                "This model does not say how to preprocess images, and a guess would give wrong scores.\n"
                "Export it with --mean and --std (and --size, --resize, --channel-order as needed), or pass float "
                f"arrays that are already preprocessed, of shape {['N', *self.shape]}."
            )
        return self.preprocessing
