"""From a decoded image to the network's input. Calibration and prediction both run this code."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from edgeood.arrays import Array
from edgeood.errors import EdgeoodError, require_choice

INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos", "box", "hamming")
_LONGEST_STRIP = 16  # to 1; up to there the whole image is resized, exactly as the source libraries do


@dataclass(frozen=True)
class Preprocessing:
    """Resize, crop the centre to `size`, then (pixel / 255 - mean) / std. Sizes are (height, width)."""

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

    def __post_init__(self) -> None:
        require_choice("--interpolation", self.interpolation, INTERPOLATIONS)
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

    def pixels(self, image: Image.Image) -> Array:
        """The resized and cropped image as uint8 [height, width, channels]."""
        height, width = self._resized(image.height, image.width)
        top, left = self._margin(height - self.size[0]), self._margin(width - self.size[1])
        crop = (left, top, left + self.size[1], top + self.size[0])
        method = Image.Resampling[self.interpolation.upper()]
        if height * width <= _LONGEST_STRIP * self.resize[0] * self.resize[1]:
            resized = image.resize((width, height), method).crop(crop)
        else:  # a thin strip would grow huge, so only the part that is kept is resized
            x0, y0, x1, y1 = np.multiply(crop, image.size * 2) / ((width, height) * 2)
            resized = image.resize(self.size[::-1], method, (x0, y0, x1, y1))
        return np.asarray(resized).reshape(*self.size, self.depth)

    def normalise(self, pixels: Array, out: Array) -> None:
        """Write uint8 [height, width, channels] into `out`, one image of the network's input."""
        planes = np.moveaxis(out, -1, 0) if self.channels_last else out
        ordered = planes[::-1] if self.channels == "bgr" else planes
        for channel, (plane, scale, shift) in enumerate(zip(ordered, *self.affine, strict=True)):
            if out.dtype == np.uint8:
                plane[...] = pixels[..., channel]
            else:
                np.multiply(pixels[..., channel], scale, out=plane, dtype=np.float32)
                plane += shift

    def describe(self) -> str:
        verb = "scale to cover" if self.keep_ratio else "stretch to"
        crop = f", crop {self.size[0]}x{self.size[1]}" if self.keep_ratio or self.resize != self.size else ""
        mean, std = (" ".join(f"{value:.4g}" for value in values) for values in (self.mean, self.std))
        resize = f"{self.resize[0]}x{self.resize[1]}"
        bits = f"{self.bit_depth} of 16 bits, " if self.bit_depth else ""
        return f"{bits}{verb} {resize} ({self.interpolation}){crop}, {self.channels}, mean {mean}, std {std}"

    def _resized(self, height: int, width: int) -> tuple[int, int]:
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
        inputs = np.empty((len(frames), *self.shape), self.dtype)
        for frame, row in zip(frames, inputs, strict=True):
            self.require_preprocessing().normalise(frame, row)
        return inputs

    def require_preprocessing(self) -> Preprocessing:
        if self.preprocessing is None:
            raise EdgeoodError(
                "This model does not say how to preprocess images, and a guess would give wrong scores.\n"
                "Export it with --mean and --std (and --size, --resize, --channel-order as needed), or pass float "
                f"arrays that are already preprocessed, of shape {['N', *self.shape]}."
            )
        return self.preprocessing
