"""Weighted sums of lines of pixels.

ONNX Runtime has the processor's 8-bit instructions, and takes half as long as NumPy. But serving an engine must not
load it, so NumPy stands in until something else has. Both give the same levels.
"""

import sys
from functools import cache
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from edgeood.arrays import Array
from edgeood.ort_library import onnxruntime

# A QLinearMatMul and a Transpose. It is a file since predicting does without onnx; test_resizing.py has its text.
GRAPH = Path(__file__).with_name("products.onnx")
_ONE_THREAD = 2**18  # multiplications; past it OpenBLAS wakes threads, which then spin on the network's cores


def turned_product(weights: Array, total: int, lines: Array) -> Array:
    """uint8 [length, count * block]: weights @ lines / total, rounded and clipped, and then transposed.

    `weights` are whole numbers [count, block, reach] that span at most 255. `lines` are uint8 [count, reach, length].
    """
    product = _in_floats if sys.modules.get("onnxruntime") is None else _in_bytes
    return product(weights, total, lines).reshape(lines.shape[2], -1)


def _in_bytes(weights: Array, total: int, lines: Array) -> Array:
    # Both factors are unsigned, since with a signed one AVX2 adds pairs of products in 16 bits, which saturate.
    zero = -min(weights.min(), 0)
    scalars = {"scale": np.array(1 / total, np.float32), "zero": np.array(zero, np.uint8)}
    turned: Array = _session().run(None, {"weights": (weights + zero).astype(np.uint8), "lines": lines, **scalars})[0]
    return turned


def _in_floats(weights: Array, total: int, lines: Array) -> Array:
    (count, block, reach), length = weights.shape, lines.shape[2]
    pieces = ceil(length * block * reach / _ONE_THREAD)
    floats = np.zeros((reach, pieces * ceil(length / pieces)), np.float32)
    stack, levels = floats.reshape(reach, pieces, -1).transpose(1, 2, 0), np.empty((count, length, block), np.uint8)
    for matrix, source, out in zip(weights.swapaxes(1, 2).copy(), lines, levels, strict=True):
        floats[:, :length] = source
        sums = (stack @ matrix).reshape(-1, block)[:length]
        sums *= np.float32(1 / total)
        out[...] = np.rint(sums, out=sums).clip(0, 255, out=sums)
    return levels.view(f"u{block}").swapaxes(0, 1).copy().view(np.uint8)  # a block's bytes move as one number


@cache
def _session() -> Any:
    options = onnxruntime().SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena, options.log_severity_level = 1, False, 3
    return onnxruntime().InferenceSession(GRAPH.read_bytes(), options, providers=["CPUExecutionProvider"])
