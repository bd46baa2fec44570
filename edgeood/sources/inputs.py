"""Working out the input's shape and preprocessing from the model, the options and the data."""

from collections.abc import Sequence
from dataclasses import replace
from math import isqrt, prod
from typing import Any

import numpy as np

from edgeood.arrays import Shape
from edgeood.data.preprocessing import InputSpec, Letterbox, Preprocessing
from edgeood.errors import EdgeoodError, require_choice
from edgeood.options import ModelOptions

DeclaredShape = tuple[int | None, ...]


def resolve_input(
    declared: DeclaredShape | None,
    own: Preprocessing | None,
    options: ModelOptions,
    ready_shape: Shape | None,
    *,
    takes_pixels: bool,
) -> InputSpec:
    if declared and len(declared) < 3 and None not in declared and (own or takes_pixels or options.mean is not None):
        return _flat_input(tuple(filter(None, declared)), own, options, takes_pixels=takes_pixels)
    if options.layout is not None:
        raise EdgeoodError("--layout is for a flat input, together with --mean and --std. Leave it out.")
    channels_last = declared is not None and len(declared) == 3 and declared[2] in (1, 3) and declared[0] not in (1, 3)
    shape = _shape(declared, own, options, ready_shape, channels_last)
    return _for_shape(shape, own, options, channels_last=channels_last, takes_pixels=takes_pixels)


def _flat_input(shape: Shape, own: Preprocessing | None, options: ModelOptions, *, takes_pixels: bool) -> InputSpec:
    """A row of values, like MNIST's 784, or a grey picture with no axis for its channel."""
    count = prod(shape)
    squares = [(side, side) for depth in (1, 3) if depth * (side := isqrt(count // depth)) ** 2 == count]
    sizes = [_pair("--size", options.size)] if options.size else [shape] if len(shape) == 2 else squares
    if not sizes or count not in (prod(sizes[0]), 3 * prod(sizes[0])):
        if takes_pixels and not options.sets_preprocessing:
            return InputSpec(shape, "uint8", None)
        raise EdgeoodError(
            f"An input of shape {list(shape)} is not a grey or colour image of {'that' if sizes else 'a square'} size."
            "\nGive --size HEIGHT WIDTH, or leave out --mean and --std and pass preprocessed arrays."
        )
    depth, last = count // prod(sizes[0]), options.layout == "hwc"
    if depth == 3 and options.layout is None:
        raise EdgeoodError(
            f"A flat input of {count} values may hold one colour's plane after another, or one pixel after another.\n"
            "Give --layout chw for the first, as in PyTorch, or --layout hwc for the second, as in Keras."
        )
    require_choice("--layout", options.layout or "chw", ("chw", "hwc"))
    picture = (*sizes[0], depth) if last else (depth, *sizes[0])
    return replace(_for_shape(picture, own, options, channels_last=last, takes_pixels=takes_pixels), shape=shape)


def _for_shape(
    shape: Shape, own: Preprocessing | None, options: ModelOptions, *, channels_last: bool, takes_pixels: bool
) -> InputSpec:
    dtype = "uint8" if takes_pixels else "float32"
    mean, std = options.mean, options.std
    if takes_pixels and (mean is not None or std is not None):
        raise EdgeoodError("This model takes uint8 pixels and normalises them itself. Leave out --mean and --std.")
    if takes_pixels:
        mean, std = (0.0,), (1 / 255,)
    if own is None and (mean is None or std is None):
        if (
            any(each is not None for each in (mean, std, options.resize, options.crop, options.channel_order))
            or options.pads
        ):
            raise EdgeoodError("This model does not say how to preprocess images. Give both --mean and --std.")
        return InputSpec(shape, dtype, None)

    depth, size = (shape[-1], shape[:-1]) if channels_last else (shape[0], shape[1:])
    if len(size) != 2 or depth not in (1, 3):
        raise EdgeoodError(f"An input of shape {list(shape)} is not a grey or colour image. Pass preprocessed arrays.")
    require_choice("--channel-order", options.channel_order or "rgb", ("rgb", "bgr"))
    size = (size[0], size[1])
    base = own or Preprocessing(size, size, keep_ratio=False, mean=(0.0,) * 3, std=(1.0,) * 3)
    letterbox = _letterbox(base.letterbox, options)
    resize, keep_ratio = (size, False) if letterbox else _resize(base, size, options)
    interpolation = options.interpolation or base.interpolation
    preprocessing = replace(
        base,
        size=size,
        resize=resize,
        keep_ratio=keep_ratio,
        mean=_per_channel(base.mean if mean is None else mean, depth),
        std=_per_channel(base.std if std is None else std, depth),
        interpolation=interpolation,
        channels="gray" if depth == 1 else options.channel_order or base.channels,
        channels_last=channels_last,
        bit_depth=options.bit_depth,
        letterbox=letterbox,
        resizer="opencv" if interpolation == "opencv" else "bands",
    )
    return InputSpec(shape, dtype, preprocessing)


def _shape(
    declared: DeclaredShape | None, own: Preprocessing | None, options: ModelOptions, ready: Shape | None, last: bool
) -> Shape:
    known = [size for size in declared or () if size is not None]
    if options.size is not None:
        size = _pair("--size", options.size)
        depth = (declared[-1 if last else 0] if declared else None) or (own.depth if own else None)
        depth = depth or (ready[0] if ready else 3)
        shape: Shape = (*size, depth) if last else (depth, *size)
    elif declared and len(known) == len(declared):
        shape = tuple(known)
    elif ready or own:
        shape = ready or (own.shape if own else ())
    else:
        raise EdgeoodError("The model does not say what size its input has. Give --size HEIGHT WIDTH.")
    if declared and (
        len(declared) != len(shape) or any(a not in (None, b) for a, b in zip(declared, shape, strict=True))
    ):
        fixed = ["any" if size is None else size for size in declared]
        raise EdgeoodError(f"The model takes inputs of shape {fixed}, not {list(shape)}. Check --size and the data.")
    return shape


def _letterbox(own: Letterbox | None, options: ModelOptions) -> Letterbox | None:
    crops = options.resize is not None or options.crop is not None
    if options.pads and (crops or options.letterbox is False):
        raise EdgeoodError("A letterbox fits the whole picture in. Leave out --resize, --crop and --no-letterbox.")
    if not options.pads:
        return None if crops or options.letterbox is False else own
    base = own or Letterbox()
    value = base.value if options.pad_value is None else options.pad_value
    return Letterbox(value, base.centred if options.pad_after is None else not options.pad_after)


def _resize(base: Preprocessing, size: tuple[int, int], options: ModelOptions) -> tuple[tuple[int, int], bool]:
    if options.resize is not None and options.crop is not None:
        raise EdgeoodError("--resize and --crop both set the size before the crop. Give one of them.")
    if options.resize is not None:
        return _pair("--resize", options.resize), np.size(options.resize) == 1
    if options.crop is not None:
        if not 0 < options.crop <= 1:
            raise EdgeoodError(f"--crop is the share of the short side that is kept, like 0.875, not {options.crop}.")
        return (int(size[0] / options.crop), int(size[1] / options.crop)), True
    return (size[0] * base.resize[0] // base.size[0], size[1] * base.resize[1] // base.size[1]), base.keep_ratio


def _pair(option: str, given: Any) -> tuple[int, int]:
    values = np.ravel(given).tolist()
    if len(values) not in (1, 2) or min(values) < 1:
        raise EdgeoodError(f"{option} takes one or two positive numbers, not {values}.")
    return int(values[0]), int(values[-1])


def _per_channel(given: Sequence[float], depth: int) -> tuple[float, ...]:
    values = tuple(float(value) for value in np.ravel(given))
    return values[:1] * depth if len(set(values)) == 1 else values
