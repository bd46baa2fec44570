"""Writing files so that a failure, a kill or a power cut leaves either the old ones or the new ones.

New files are written in a scratch folder, and renaming that folder commits them all at once. They then move to their
places one by one. If that is cut short, whoever opens the folder next finishes it.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from edgeood.errors import EdgeoodError
from edgeood.storage.scratch import clear_abandoned, scratch_folder

_COMMITTED = ".edgeood-committed"
_REMOVAL = ".to-remove"  # ends the name of an empty file that stands for another's removal


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` if the block ends well. Other files there are not touched."""
    if folder.exists() and not folder.is_dir():
        raise EdgeoodError(f"{folder} is a file. Give the name of a folder.")
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        finish_commit(folder)
        with scratch_folder(folder) as scratch:
            yield scratch
            for path in (*scratch.rglob("*"), scratch):
                _flush(path)
            finish_commit(folder)
            scratch.rename(folder / _COMMITTED)
        finish_commit(folder)
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def remove_with(scratch: Path, names: Iterable[str]) -> None:
    """These files of a `staged` folder are to go with the commit, unless it replaces them."""
    for name in names:
        if not (scratch / name).exists():
            (scratch / f"{name}{_REMOVAL}").touch()


def finish_commit(folder: Path) -> None:
    """Each step may be repeated, and by several processes at once."""
    committed = folder / _COMMITTED
    if committed.is_symlink() or not committed.is_dir():
        return
    _flush(folder)
    # A model follows what it refers to, and what only the old one referred to goes last.
    for path in sorted(committed.glob("*"), key=lambda path: (path.suffix == _REMOVAL, path.suffix == ".onnx")):
        with suppress(FileNotFoundError):
            if path.suffix == _REMOVAL:
                (folder / path.stem).unlink(missing_ok=True)
                path.unlink()
            else:
                path.replace(folder / path.name)
    _flush(folder)
    with suppress(FileNotFoundError):
        committed.rmdir()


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
    return sorted(str(scratch.parent / path.name) for path in scratch.iterdir() if path.suffix != _REMOVAL)


def _flush(path: Path) -> None:
    """Onto the disk, so that a rename cannot get there before what it names."""
    if path.is_dir() and os.name == "nt":  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
