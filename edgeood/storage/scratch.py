"""Scratch folders that are removed afterwards or, if the run is killed, by the next one."""

import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import FileLock

_LOCK_NAME = re.compile(r"\.edgeood-[0-9a-f]{32}\.lock")


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A private folder in `parent`, or else in the system's temporary folder."""
    if parent is None:
        parent = _cleared_once(Path(tempfile.gettempdir()))
    else:
        clear_abandoned(parent)
    lock = parent / f".edgeood-{uuid.uuid4().hex}.lock"
    # The system releases the lock when the process dies, which is how others can tell.
    with _removing(lock) as folder:
        folder.mkdir(mode=0o700)
        yield folder


def clear_abandoned(parent: Path) -> None:
    for lock in parent.glob(".edgeood-*.lock"):
        # A lock with no folder yet belongs to a run that is just starting.
        if _LOCK_NAME.fullmatch(lock.name) and lock.with_suffix("").is_dir():
            with suppress(OSError), _removing(lock):  # it is held, or is another user's
                pass


@cache
def _cleared_once(parent: Path) -> Path:
    """The system's folder may be large, and an export makes dozens of scratch folders in it."""
    clear_abandoned(parent)
    return parent


@contextmanager
def _removing(lock: Path) -> Iterator[Path]:
    folder, held = lock.with_suffix(""), FileLock(lock, timeout=0)
    held.acquire()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        held.release()
        lock.unlink(missing_ok=True)
