"""Telling from a network's input whether, and how, it holds a picture."""

from edgeood.data.preprocessing import InputSpec
from edgeood.graph.preprocess.pixels import PATCH, Padding, PixelLayout


def pixel_layout(spec: InputSpec, input_range: tuple[float, float] | None) -> PixelLayout | None:
    """Without preprocessing, an input of a picture's shape is taken to run from black to white over `input_range`."""
    if (steps := spec.preprocessing) is not None:
        order = slice(None, None, -1 if steps.channels == "bgr" else 1)
        scale, shift = (tuple(each[order].tolist()) for each in (255 * steps.affine[0], steps.affine[1]))
        padding = Padding(steps.letterbox.value / 255, steps.letterbox.centred) if steps.letterbox else None
        layout = PixelLayout(steps.size, steps.channels_last, scale, shift, spec.shape, padding)
    elif len(spec.shape) == 3 and input_range is not None and input_range[1] > input_range[0]:
        channels_last = spec.shape[0] not in (1, 3)
        depth, height, width = (spec.shape[2], *spec.shape[:2]) if channels_last else spec.shape
        low, high = input_range
        layout = PixelLayout((height, width), channels_last, (high - low,) * depth, (low,) * depth, spec.shape)
    else:
        return None
    return layout if len(layout.scale) in (1, 3) and min(layout.size) >= 2 * PATCH else None
