"""Finding the images and videos in a folder."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from edgeood.errors import EdgeoodError, some_of
from edgeood.progress import log

_READABLE = ".avif .bmp .gif .jfif .jp2 .jpe .jpeg .jpg .mpo .pbm .pgm .png .pnm .ppm .tga .tif .tiff .webp"
# Pillow needs a plugin for these. They are listed so that they are reported, not passed over in silence.
_NEED_A_PLUGIN = ".heic .heif .jxl"
_VIDEOS = (
    ".264 .265 .3g2 .3gp .asf .avc .avi .dav .divx .dv .f4v .flv .h264 .h265 .hevc .ifv .ivf .m2t .m2ts .m2v .m4v "
    ".mjpeg .mjpg .mkv .mov .mp4 .mpeg .mpg .mts .mxf .nut .ogv .qt .ts .vob .webm .wmv .y4m"
)
# What lies beside images as a rule. Any other file may be a picture that the user expects to be read.
_SIDECARS = (
    "",
    *[
        ".cache",
        ".csv",
        ".db",
        ".html",
        ".idx",
        ".ini",
        ".json",
        ".log",
        ".md",
        ".srt",
        ".tsv",
        ".txt",
        ".xml",
        ".xmp",
        ".yaml",
        ".yml",
    ],
)
VIDEO_SUFFIXES = tuple(_VIDEOS.split())
SUFFIXES = tuple(f"{_READABLE} {_NEED_A_PLUGIN} {_VIDEOS}".split())
IS_UNSEEN = {"train": False, "training": False} | dict.fromkeys(["val", "valid", "validation", "test", "testing"], True)


def find_images(root: Path) -> list[str]:
    """Paths of the images below `root`, in a fixed order. Hidden files and folders are left out.

    A subfolder that cannot be read is listed itself, so that it is reported as an unreadable image is.
    """
    listed = list(_walk(str(root)))
    found = [path for path, is_listed in listed if is_listed]
    others = [path for path, is_listed in listed if not is_listed and PurePath(path).suffix.lower() not in _SIDECARS]
    if found and others:
        log.warning("Passing over %d files of kinds that edgeood does not read: %s", len(others), some_of(others, 3))
    if found == [str(root)]:
        raise EdgeoodError(f"The folder {root} cannot be read. Check its permissions.")
    if not found:
        raise EdgeoodError(
            f"No images in {root}. edgeood looks for {_READABLE.replace(' ', ', ')}, and for videos such as .mp4."
        )
    return found


def has_image_suffix(path: str) -> bool:
    """A video's counts too."""
    return path.lower().endswith(SUFFIXES)


def has_video_suffix(path: str) -> bool:
    return path.lower().endswith(VIDEO_SUFFIXES)


def places_of(paths: Sequence[str], root: Path) -> tuple[list[str], list[bool]]:
    """For each path below `root`, its class folder (empty if it has none), and whether it is in an unseen part.

    The class folder is the one directly below `root` or, if `root` holds parts like `train` and `val`, below those.
    """
    skipped = len(str(root).rstrip(os.sep)) + 1
    folders = [list(PurePath(path[skipped:]).parts[:-1][:2]) if has_image_suffix(path) else [] for path in paths]
    tops = {each[0].lower() for each in folders if each}
    # One such name among others is a class: CIFAR-100 has a "train".
    has_parts = tops <= IS_UNSEEN.keys() or len(tops & IS_UNSEEN.keys()) > 1
    classes, unseen = [], []
    for each in folders:
        part = each.pop(0) if has_parts and each and each[0].lower() in IS_UNSEEN else root.name
        classes.append(each[0] if each else "")
        unseen.append(IS_UNSEEN.get(part.lower(), False))
    return classes, unseen


def _walk(root: str) -> Iterator[tuple[str, bool]]:
    """Each file and each unreadable folder, and whether to take it."""
    visited = set()  # links may form a loop
    pending = [(root, True)]  # a stack, since folders may nest deeper than Python recurses
    while pending:
        path, is_folder = pending.pop()
        if not is_folder:
            yield path, has_image_suffix(path)
            continue
        try:
            status = Path(path).stat()
            if (status.st_dev, status.st_ino) not in visited:
                visited.add((status.st_dev, status.st_ino))
                pending += sorted(_contents(path), reverse=True)
        except OSError:
            yield path, True


def _contents(folder: str) -> Iterator[tuple[str, bool]]:
    """Each entry's path, and whether it is a folder."""
    with os.scandir(folder) as entries:
        for entry in entries:
            # DirEntry.is_dir raises on a link that leads to itself.
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112
            if not entry.name.startswith("."):
                yield entry.path, is_folder
