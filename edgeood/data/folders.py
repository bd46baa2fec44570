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
    """Paths of the images below `root`, in a fixed order. Hidden files and folders are left out.

    A subfolder that cannot be read is listed itself, so that it is reported as an unreadable image is.
    """
    found = list(_walk(str(root)))
    if found == [str(root)]:
        raise EdgeoodError(f"The folder {root} cannot be read. Check its permissions.")
    if not found:
        raise EdgeoodError(f"No images in {root}. edgeood looks for {_READABLE.replace(' ', ', ')}.")
    return found


def has_image_suffix(path: str) -> bool:
    return path.lower().endswith(SUFFIXES)


def class_folder(path: str, root: Path) -> str:
    """The folder directly below `root` that holds `path`; empty for a file in `root` itself."""
    folder, separator, _ = path[len(str(root)) :].lstrip(os.sep).partition(os.sep)
    return folder if separator else ""


def _walk(root: str) -> Iterator[str]:
    visited = set()  # links may form a loop
    pending = [(root, True)]  # a stack, since folders may nest deeper than Python recurses
    while pending:
        path, is_folder = pending.pop()
        if not is_folder:
            yield path
            continue
        try:
            status = Path(path).stat()
            if (status.st_dev, status.st_ino) not in visited:
                visited.add((status.st_dev, status.st_ino))
                pending += sorted(_contents(path), reverse=True)
        except OSError:
            yield path


def _contents(folder: str) -> Iterator[tuple[str, bool]]:
    """Each subfolder's and image's path, and whether it is a folder."""
    with os.scandir(folder) as entries:
        for entry in entries:
            # DirEntry.is_dir raises on a link that leads to itself.
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112
            if not entry.name.startswith(".") and (is_folder or has_image_suffix(entry.name)):
                yield entry.path, is_folder
