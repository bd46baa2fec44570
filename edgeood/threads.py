"""Keeping small matrix products on one thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """NumPy and SciPy each have a pool whose idle threads spin, on the cores that the other and ONNX Runtime need."""
    with _pools().limit(limits=1, user_api="blas"):
        yield


@cache
def _pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 (only libraries that are loaded are found)

    return ThreadpoolController()
