"""Writing files so that a failure or an interruption leaves the old ones whole."""

import hashlib
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from edgeood.errors import EdgeoodError


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` if the block ends well. Other files there are not touched."""
    if folder.exists() and not folder.is_dir():
        raise EdgeoodError(f"{folder} is a file. Give the name of a folder.")
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".edgeood-", dir=folder))
    try:
        yield scratch
        with _uninterrupted():
            # Models go last: what they refer to is in place by the time that they are.
            for path in sorted(scratch.rglob("*"), key=lambda path: path.suffix == ".onnx"):
                if path.is_file():
                    destination = folder / path.relative_to(scratch)
                    destination.parent.mkdir(parents=True, exist_ok=True)
                    path.replace(destination)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if is_new:
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    if path.is_dir():
        raise EdgeoodError(f"{path} is a folder. Give the name of a file.")
    with staged(path.parent) as scratch:
        yield scratch / path.name


def staged_new(folder: Path) -> AbstractContextManager[Path]:
    """For files that users go on to edit, and which are therefore never replaced."""
    if folder.is_dir() and any(folder.iterdir()):
        raise EdgeoodError(f"{folder} is not empty. Remove it, or choose another name.")
    return staged(folder)


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the block is done."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    received = []
    previous = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if received:
            signal.raise_signal(signal.SIGINT)
