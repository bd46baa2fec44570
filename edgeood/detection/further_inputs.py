"""A network's inputs other than the image, such as the frame's size, and what to feed them."""

from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from edgeood.arrays import Array, Shape
from edgeood.data.placement import Placement

_KEY = "edgeood_further_inputs"  # in the graph's metadata, so that every copy of the graph says so

# What a frame tells, by the names of `Placement`'s attributes.
QUANTITIES = tuple(f"{kind}{side}" for kind in ("", "resized_", "padded_") for side in ("width", "height"))
QUANTITIES += ("scale_x", "scale_y")
USUAL: dict[str, tuple[float | str, ...]] = {
    "orig_target_sizes": ("padded_width", "padded_height"),  # RT-DETR, D-FINE and DEIM multiply their boxes by it
    "scale_factor": ("scale_y", "scale_x"),  # PaddleDetection
    "im_shape": ("resized_height", "resized_width"),
    "im_size": ("height", "width"),  # its first YOLOv3
    "im_info": ("resized_height", "resized_width", "scale_x"),  # Detectron
    "image_shape": ("height", "width"),  # keras-yolo3
    "pixel_mask": (1,),  # transformers' DETR: every pixel counts
}


@dataclass(frozen=True)
class FurtherInput:
    name: str
    dtype: str
    shape: Shape  # for one image
    has_batch_axis: bool  # whether `shape` begins with one
    values: tuple[float | str, ...]  # numbers and QUANTITIES: one for all its places, or one for each
    image_size: tuple[int, int]  # the network's

    @property
    def follows_frame(self) -> bool:
        return any(isinstance(each, str) for each in self.values)

    def fed(self, placements: Sequence[Placement] = (), count: int = 1) -> Array:
        """Its value for a batch of frames. With no `placements`, they are `count` frames of the network's own size."""
        placements = placements or [Placement.unchanged(*self.image_size)] * count
        rows = [
            np.array([getattr(placement, each) if isinstance(each, str) else each for each in self.values])
            for placement in placements[: None if self.has_batch_axis else 1]
        ]
        shaped = [np.full(self.shape, row[0]) if len(row) == 1 else row.reshape(self.shape) for row in rows]
        values = np.concatenate(shaped) if self.has_batch_axis else shaped[0]
        return np.asarray(values if np.dtype(self.dtype).kind == "f" else np.rint(values), self.dtype)


def note_further_inputs(metadata: MutableMapping[str, str], inputs: Sequence[FurtherInput]) -> None:
    metadata.pop(_KEY, None)
    if inputs:
        metadata[_KEY] = msgspec.json.encode(inputs).decode()


def further_inputs(metadata: Mapping[str, str]) -> list[FurtherInput]:
    return msgspec.json.decode(metadata.get(_KEY, "[]"), type=list[FurtherInput])
