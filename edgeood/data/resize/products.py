"""Weighted sums of lines of pixels, in ONNX Runtime or in NumPy. Both give the same levels.

A product is uint8 [length, count * block]: weights @ lines / total, rounded and clipped, and then transposed. The
weights are whole numbers [count, block, reach] that span at most 255, and the lines uint8 [count, reach, length].
"""

from collections.abc import Callable
from functools import cache
from math import ceil
from typing import Any

import numpy as np

from edgeood.arrays import Array
from edgeood.ort_library import onnxruntime
from edgeood.storage import wire

Product = Callable[[Array, int, Array], Array]

_CONSTANTS = {"one": np.array(1, np.float32), "none": np.array(0, np.uint8)}
_ONE_THREAD = 2**18  # multiplications; past it OpenBLAS wakes threads, which then spin on the network's cores


def in_onnx_runtime(weights: Array, total: int, lines: Array) -> Array:
    """It has the processor's 8-bit instructions, and takes half as long as NumPy."""
    # Both factors are unsigned, since with a signed one AVX2 adds pairs of products in 16 bits, which saturate.
    zero = -min(weights.min(), 0)
    scalars = {"scale": np.array(1 / total, np.float32), "zero": np.array(zero, np.uint8)}
    turned: Array = _session().run(
        None, {"weights": (weights + zero).astype(np.uint8), "lines": lines, **scalars, **_CONSTANTS}
    )[0]
    return turned.reshape(len(turned), -1)


def in_numpy(weights: Array, total: int, lines: Array) -> Array:
    (count, block, reach), length = weights.shape, lines.shape[2]
    pieces = ceil(length * block * reach / _ONE_THREAD)
    floats = np.zeros((reach, pieces * ceil(length / pieces)), np.float32)
    stack, levels = floats.reshape(reach, pieces, -1).transpose(1, 2, 0), np.empty((count, length, block), np.uint8)
    for matrix, source, out in zip(weights.swapaxes(1, 2).copy(), lines, levels, strict=True):
        floats[:, :length] = source
        sums = (stack @ matrix).reshape(-1, block)[:length]
        sums *= np.float32(1 / total)
        out[...] = np.rint(sums, out=sums).clip(0, 255, out=sums)
    return (
        levels.view(f"u{block}").swapaxes(0, 1).copy().view(np.uint8).reshape(length, -1)
    )  # a block's bytes move as one number


@cache
def _session() -> Any:
    options = onnxruntime().SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena, options.log_severity_level = 1, False, 3
    nodes = [
        wire.node("QLinearMatMul", "weights scale zero lines one none one none", "levels"),
        wire.node("Transpose", "levels", "turned", perm=[2, 0, 1]),
    ]
    inputs = dict.fromkeys(["weights", "zero", "lines", "none"], wire.UINT8) | dict.fromkeys(
        ["scale", "one"], wire.FLOAT
    )
    return onnxruntime().InferenceSession(
        wire.model(nodes, inputs, "turned", wire.UINT8), options, providers=["CPUExecutionProvider"]
    )
