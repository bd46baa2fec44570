"""Putting images into a user's folder, where nothing is ever replaced."""

import filecmp
import shutil
import uuid
from collections import Counter
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from edgeood.data.rasters import Raster, as_image
from edgeood.data.video.frames import Frame
from edgeood.errors import EdgeoodError
from edgeood.options import StrPath, user_path

_LONGEST_STEM = 50  # characters, of up to four bytes; a name may have 255 bytes


class Saver:
    """A name that is taken gets a number. A copy that an earlier run made is not made again."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = user_path(folder)
        if self.folder.exists() and not self.folder.is_dir():
            raise EdgeoodError(f"{self.folder} is a file. Give the name of a folder.")
        self.folder.mkdir(parents=True, exist_ok=True)
        self._real = self.folder.resolve()
        self._taken: Counter[str] = Counter()

    def holds(self, path: str) -> bool:
        given = Path(path)
        return given.resolve().is_relative_to(self._real) or given.parent.resolve().is_relative_to(self._real)

    def save(self, item: Any, stem: str) -> Path:
        """A file as it is, a picture as PNG, and any other array as .npy. `stem` is for those that have no name."""
        if isinstance(item, str):
            name = Path(item)
            return self._write(_short(name.stem), name.suffix, lambda path: shutil.copyfile(item, path))
        if isinstance(item, np.ndarray) and item.dtype != np.uint8:
            return self._write(_short(stem), ".npy", lambda path: np.save(path, item[None]))
        picture: Raster | None
        if isinstance(item, Frame):
            stem, picture = f"{_short(stem)}-{item.number:06}", item.picture
        else:
            stem, picture = _short(stem), np.atleast_3d(item)
        assert picture is not None
        return self._write(stem, ".png", lambda path: as_image(picture).save(path, compress_level=1))

    def _write(self, stem: str, suffix: str, write: Callable[[Path], object]) -> Path:
        # Hidden until it is whole, so that a reader of the folder never meets half an image.
        whole, key = self.folder / f".edgeood-{uuid.uuid4().hex}{suffix}", (stem + suffix).casefold()
        try:
            write(whole)
            for number in count(self._taken[key] + 1):
                path = self.folder / f"{stem}{f'-{number}' if number > 1 else ''}{suffix}"
                if _claim(path):
                    whole.replace(path)
                    break
                if path.is_file() and filecmp.cmp(path, whole, shallow=False):
                    break
        finally:
            whole.unlink(missing_ok=True)
        self._taken[key] = number
        return path


def _claim(path: Path) -> bool:
    """Another run may be writing to the same folder."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _short(stem: str) -> str:
    """Its end, which tends to tell files apart. A leading dot would hide it."""
    return stem[-_LONGEST_STEM:].lstrip(".") or "image"
