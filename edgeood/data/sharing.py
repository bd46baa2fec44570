"""Sharing one short job with idle cores."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")
_MOST_HELPERS = 3  # waking more takes longer than they save
_thread = threading.local()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def work_alone() -> None:
    """For a thread of a pool that keeps all the cores busy already."""
    _thread.is_alone = True


def free_helpers() -> int:
    return 0 if getattr(_thread, "is_alone", False) else min(cores() - 1, _MOST_HELPERS)


def shared_map(work: Callable[[_T], _R], items: Sequence[_T]) -> list[_R]:
    """The caller works too, and waits for no thread that has not started. So busy or missing threads cost nothing."""
    pending, results = iter(enumerate(items)), {}

    def take_items() -> None:
        for index, item in pending:
            results[index] = work(item)

    helpers: list[Future[None]] = []
    with suppress(RuntimeError):  # the main thread has ended, or no thread can be started
        helpers += (_pool().submit(take_items) for _ in range(min(len(items) - 1, free_helpers())))
    take_items()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[index] for index in range(len(items))]


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_HELPERS, "edgeood helper")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of its parent's threads
