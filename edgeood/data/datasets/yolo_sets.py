"""The images that a YOLO data set's YAML file names."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from edgeood.data.datasets.folders import IS_UNSEEN, find_images
from edgeood.errors import EdgeoodError, explained
from edgeood.progress import log

_LARGEST = 100_000_000  # bytes, of the file and of a list of images
_LARGEST_YAML = 2_000_000
_FORM = "It must be UTF-8 text with `train:` and `val:`, each a folder, a .txt list of images, or several of those."


def images_of_set(file: Path) -> dict[str, bool]:
    """Each image's path, and whether the model has not been trained on it. Its `download` script is never run."""
    import yaml

    with explained(f"Cannot read the data set {file}", _FORM):
        stated = yaml.load(_text(file, _LARGEST_YAML), yaml.BaseLoader)  # all as text, since a folder may be called 01
    parts = {name: stated[name] for name in IS_UNSEEN if stated.get(name)} if isinstance(stated, dict) else {}
    parts = {name: places for name, places in parts.items() if places not in ("null", "~")}
    if not parts:
        raise EdgeoodError(f"{file} names no images. {_FORM}")
    images: dict[str, bool] = {}
    for name, places in parts.items():
        for place in places if isinstance(places, list) else [places]:
            found = next((each for each in _candidates(file, stated.get("path"), place) if each.exists()), None)
            if found is not None:  # an image that is named twice was trained on
                images = dict.fromkeys(_images(found), IS_UNSEEN[name]) | images
            elif name.startswith("test"):  # some exporters name one whether it is there or not
                log.warning("%s names %s for testing, which does not exist.", file, place)
            else:
                raise EdgeoodError(f"{file} names {place} as `{name}`, which does not exist. Check its `path:`.")
    return dict(sorted(images.items()))


def _candidates(file: Path, root: Any, place: Any) -> Iterator[Path]:
    """A relative root is beside the file, or the current folder, or Ultralytics' `datasets`. Sets also get moved."""
    if not isinstance(place, str) or not isinstance(root, str | None):
        raise EdgeoodError(f"{file} has something else in the place of a path. {_FORM}")
    place, root = (Path((each or "").replace("\\", "/")).expanduser() for each in (place, root))
    roots = [file.parent / root, *[root, "datasets" / root] * (root != Path()), file.parent]
    yield from (each / place for each in roots)
    if place.parts[:1] == ("..",):  # Roboflow writes ../train/images for a folder that is beside the file
        yield file.parent.joinpath(*place.parts[1:])


def _images(place: Path) -> list[str]:
    if place.is_dir():
        return find_images(place)
    with explained(f"Cannot read the list of images {place}", "Save it as UTF-8 text, with one path a line."):
        lines = [line.strip() for line in _text(place, _LARGEST).splitlines()]
    return [
        line if not line.startswith("./") and Path(line).exists() else str(place.parent / line)
        for line in lines
        if line
    ]


def _text(file: Path, largest: int) -> str:
    if not file.is_file() or file.stat().st_size > largest:
        raise ValueError(f"it is not a regular file of at most {largest // 10**6} MB")
    return file.read_text("utf-8-sig")
