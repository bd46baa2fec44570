"""Writing files so that a failure or an interruption leaves the old ones whole."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from edgeood.errors import EdgeoodError
from edgeood.scratch import clear_abandoned, scratch_folder


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` if the block ends well. Other files there are not touched."""
    if folder.exists() and not folder.is_dir():
        raise EdgeoodError(f"{folder} is a file. Give the name of a folder.")
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with scratch_folder(folder) as scratch:
            yield scratch
            with _uninterrupted():
                _move_files(scratch, folder)
    finally:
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
    clear_abandoned(folder)
    if folder.is_dir() and any(folder.iterdir()):
        raise EdgeoodError(f"{folder} is not empty. Remove it, or choose another name.")
    return staged(folder)


def require_replaceable(path: Path, is_own_kind: Callable[[Path], bool], kind: str) -> None:
    """A command replaces only its own kind of output, or an empty file."""
    if path.exists() and not path.is_dir() and not (path.is_file() and (not path.stat().st_size or is_own_kind(path))):
        raise EdgeoodError(f"{path} is not {kind}, and would be replaced. Move it, or choose another name.")


def opens_with(path: Path, text: bytes) -> bool:
    """Whether `text` is among the file's first lines."""
    with path.open("rb") as file:
        return text in file.read(1024)


def final_paths(scratch: Path) -> list[str]:
    """Where the files of a `staged` folder will be."""
    return sorted(str(scratch.parent / path.name) for path in scratch.iterdir())


def _move_files(scratch: Path, folder: Path) -> None:
    # Models go last: what they refer to is in place by the time that they are.
    for path in sorted(scratch.rglob("*"), key=lambda path: path.suffix == ".onnx"):
        if path.is_file():
            destination = folder / path.relative_to(scratch)
            destination.parent.mkdir(parents=True, exist_ok=True)
            path.replace(destination)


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
