"""Keeping the memory of decoding threads from growing with their number."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_PIXELS_AT_ONCE = 50_000_000  # 200 MB in Pillow: four phone photographs, or two dozen 1080p frames


class PixelBudget:
    """The pixels that threads hold at full size. A picture larger than all of it waits until it is alone."""

    def __init__(self, threads: int) -> None:
        self._share = _PIXELS_AT_ONCE // threads
        self._held, self._changed, self._queue = 0, threading.Condition(), threading.Lock()

    @contextmanager
    def holding(self, pixels: int) -> Iterator[None]:
        with self._queue, self._changed:  # one waits at a time, or small pictures would keep passing a large one
            self._changed.wait_for(lambda: not self._held or self._held + pixels <= _PIXELS_AT_ONCE)
            self._held += pixels
        try:
            yield
        finally:
            if pixels > self._share:
                _give_back_free_memory()
            with self._changed:
                self._held -= pixels
                self._changed.notify()


def _give_back_free_memory() -> None:
    """glibc keeps what a thread has freed for that thread alone."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
