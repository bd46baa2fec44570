"""Telling a network's image from its other inputs, and finding what to feed those."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import onnx_ir as ir

from edgeood.detection.further_inputs import QUANTITIES, USUAL, FurtherInput
from edgeood.errors import EdgeoodError, explained, some_of
from edgeood.graph.core.builder import name_of

_MOST_VALUES = 1_000_000  # they are kept in the graph's metadata, as text


def image_input(graph: ir.Graph, feed: Mapping[str, Any]) -> ir.Value:
    inputs = {name_of(value): value for value in graph.inputs if value.const_value is None}
    listing = ", ".join(f"{name} {value.shape}" for name, value in inputs.items())
    if unknown := feed.keys() - inputs.keys():
        raise EdgeoodError(f"--feed names {some_of(sorted(unknown))}, but the model's inputs are: {listing}.")
    left = [value for name, value in inputs.items() if name not in feed and (len(inputs) == 1 or name not in USUAL)]
    highest = max((len(value.shape or ()) for value in left), default=0)
    found = [value for value in left if len(value.shape or ()) == highest]
    found = [value for value in found if _may_be_a_picture(value)] or found
    if len(found) != 1:
        raise EdgeoodError(
            f"The model must take one image, and its inputs are: {listing or 'none'}.\n"
            "Give each of the others its value, with --feed NAME=VALUES."
        )
    return found[0]


def describe_further_inputs(
    graph: ir.Graph, image: ir.Value, feed: Mapping[str, Any], size: tuple[int, int]
) -> list[FurtherInput]:
    """`size` is the image's."""
    others = [value for value in graph.inputs if value is not image and value.const_value is None]
    return [_described(value, image, feed, size) for value in others]


def _may_be_a_picture(value: ir.Value) -> bool:
    sizes = list(value.shape or ())
    return len(sizes) == 4 and any(each in (1, 3) or not isinstance(each, int) for each in sizes[1::2])


def _described(value: ir.Value, image: ir.Value, feed: Mapping[str, Any], size: tuple[int, int]) -> FurtherInput:
    name, declared = name_of(value), list(value.shape or ())
    if name not in feed and name not in USUAL:
        raise EdgeoodError(
            f"The model also takes {name} {value.shape}, and edgeood does not know what to feed it.\n"
            f"Give --feed {name}=VALUES: a .npy file, or a list of numbers and any of {', '.join(QUANTITIES)}."
        )
    if value.dtype is None or value.dtype.numpy().kind not in "fiub":
        raise EdgeoodError(f"The model's input {name} does not take numbers. Export the model without it.")
    given = _read(name, feed.get(name, USUAL.get(name)))
    first, batch = (declared or [0])[0], (image.shape or [None])[0]
    is_free = not isinstance(first, int) or first < 0
    has_batch_axis = (is_free or first == batch) if len(declared) > 1 else is_free and first == batch
    sizes = [1] * has_batch_axis + [each if isinstance(each, int) and each > 0 else 0 for each in declared][
        has_batch_axis:
    ]
    # What the graph leaves free comes from the values or, for a mask, from the image.
    if given.ndim > 1 and given.ndim >= len(sizes) - has_batch_axis:
        free = (1,) * len(sizes) + given.shape
    else:
        free = (1,) * len(sizes) + (size if given.size == 1 and len(sizes) > 2 else (given.size,))
    shape = tuple(each or other for each, other in zip(sizes, free[len(free) - len(sizes) :], strict=True))
    if given.size not in (1, prod(shape)):
        raise EdgeoodError(
            f"The model's input {name} {value.shape} takes {prod(shape)} values for an image, and not {given.size}.\n"
            f"Give them with --feed {name}=VALUES."
        )
    return FurtherInput(name, value.dtype.numpy().name, shape, has_batch_axis, tuple(given.ravel().tolist()), size)


def _read(name: str, given: Any) -> "np.ndarray[Any, Any]":
    """An array of objects, each a number or the name of a quantity."""
    cure = f"Give a .npy file, or a list of numbers and any of {', '.join(QUANTITIES)}."
    with explained(f"Cannot read the value of {name}", cure):
        if str(given).lower().endswith(".npy"):
            given = np.load(given, mmap_mode="r", allow_pickle=False)
        elif isinstance(given, str):
            given = [each.strip() for each in given.split(",")]
        if not 0 < np.size(given) <= _MOST_VALUES:
            raise ValueError(f"it takes from 1 to {_MOST_VALUES:,} values")
        values = np.array(given, object)
        numbers = [each if each in QUANTITIES else float(each) for each in values.ravel()]
        if not all(isinstance(each, str) or np.isfinite(each) for each in numbers):
            raise ValueError("it is not finite")
    return np.array(numbers, object).reshape(values.shape)
