"""Finding the images in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from edgeood.errors import EdgeoodError

_READABLE = ".avif .bmp .gif .jfif .jp2 .jpe .jpeg .jpg .mpo .pbm .pgm .png .pnm .ppm .tga .tif .tiff .webp"
# Pillow needs a plugin for these. They are listed so that they are reported, not passed over in silence.
_NEED_A_PLUGIN = ".heic .heif .jxl"
SUFFIXES = tuple(f"{_READABLE} {_NEED_A_PLUGIN}".split())


def find_images(root: Path) -> list[str]:
    """Paths of the images below `root`, in a fixed order. Hidden files and folders are left out."""
    found = list(_walk(str(root), set()))
    if not found:
        raise EdgeoodError(f"No images in {root}. edgeood looks for {_READABLE.replace(' ', ', ')}.")
    return found


def class_folder(path: str, root: Path) -> str:
    """The folder directly below `root` that holds `path`; empty for a file in `root` itself."""
    folder, separator, _ = path[len(str(root)) :].lstrip(os.sep).partition(os.sep)
    return folder if separator else ""


def _walk(folder: str, visited: set[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in visited:  # links may form a loop
        return
    visited.add(real)
    with os.scandir(folder) as scan:
        entries = sorted((entry for entry in scan if not entry.name.startswith(".")), key=lambda entry: entry.name)
    for entry in entries:
        if entry.is_dir():
            yield from _walk(entry.path, visited)
        elif entry.name.lower().endswith(SUFFIXES):
            yield entry.path
