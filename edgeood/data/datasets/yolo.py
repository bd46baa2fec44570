"""Finding and reading YOLO label files."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from edgeood.data.datasets.batches import NO_GROUP, Images
from edgeood.data.datasets.folders import IS_UNSEEN, has_video_suffix
from edgeood.data.labels.boxes import Box, Crop
from edgeood.errors import EdgeoodError, explained, some_of
from edgeood.progress import log

_FORM = (
    "A line is `class x y width height`, the box's centre and size as shares of the image, or `class x y x y ...`, an "
    "outline's corners."
)
_MOST_OUTSIDE = 0.5  # of the image; a box may overhang, and numbers past this are pixels
_FEWEST_POSES = 10  # lines; fewer outlines may well lie within the boxes that their first four numbers would make


class NoLabelFilesError(EdgeoodError):
    """None of the images has one."""


def labelled_crops(images: Images, *, with_classes: bool) -> Images:
    """One item a box. A detector's class ids need not be the classifier's, so they count only `with_classes`."""
    if not all(isinstance(item, str) for item in images.items):
        raise NoLabelFilesError("--boxes finds label files by their images' paths, and arrays have none. Give files.")
    files = [None if has_video_suffix(path) else _label_file(path) for path in images.items]
    missing = [path for path, file in zip(images.items, files, strict=True) if file is None]
    if missing and len(missing) == images.count:
        raise NoLabelFilesError(
            f"No label file for {some_of(missing, 1)}.\nFor images/NAME.jpg, --boxes reads labels/NAME.txt or "
            "images/NAME.txt. Save a video's frames as images."
        )
    if missing:
        log.warning(
            "No label file, and so no boxes, for %d of %d files: %s", len(missing), len(files), some_of(missing)
        )
    labels = [list(_read_labels(file)) if file else [] for file in files]
    has_key_points = _are_all_key_points([numbers for lines in labels for _, _, numbers in lines])
    crops, ids, unseen = [], [], []
    for path, lines, is_unseen in zip(images.items, labels, images.unseen.tolist(), strict=True):
        for line, class_id, numbers in lines:
            crops.append(Crop(path, line, _box(numbers) if has_key_points else _box_or_outline(numbers)))
            ids.append(class_id if with_classes else NO_GROUP)
            unseen.append(_is_unseen(path, is_unseen))
    found = Images(crops, np.array(ids, np.int64))
    found.unseen = np.array(unseen, bool)
    return found


def _label_file(image: str) -> Path | None:
    before, after = _around_images(image)
    places = [Path(*before, "labels", *after)] if before else []
    return next(filter(os.path.lexists, (each.with_suffix(".txt") for each in [*places, Path(image)])), None)


def _is_unseen(image: str, otherwise: bool) -> bool:
    """Parts are laid out as images/val, or as val/images."""
    before, after = _around_images(image)
    return next((IS_UNSEEN[name] for name in map(str.lower, after[:1] + before[-1:]) if name in IS_UNSEEN), otherwise)


def _around_images(image: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The path's parts before and after its last folder named `images`, if it has one."""
    parts = Path(os.path.abspath(image)).parts  # noqa: PTH100 (Path's own keeps "..", or follows links)
    places = [place for place, name in enumerate(parts) if name == "images"]
    return (parts[: places[-1]], parts[places[-1] + 1 :]) if places else ((), ())


def _read_labels(file: Path) -> Iterator[tuple[int, int, list[float]]]:
    """Each line's number and class id, and its box or its points."""
    with explained(f"Cannot read the labels in {file}", "Save them as UTF-8 text."):
        lines = file.read_text("utf-8-sig").splitlines() if file.is_file() else None
    if lines is None:
        raise EdgeoodError(f"{file} is not a regular file. Mend or remove it.")
    for number, line in enumerate(lines, start=1):
        if not (words := line.split()):
            continue
        where = f"Line {number} of {file}"
        with explained(f"{where} is not a box", _FORM):
            values = list(map(float, words))
        class_id, *numbers = values
        shares = numbers[:4] if len(numbers) < 6 or _has_visibilities(numbers) else numbers
        is_shares = len(numbers) >= 4 and all(abs(each - 0.5) <= 0.5 + _MOST_OUTSIDE for each in shares)
        if not (is_shares and class_id.is_integer() and 0 <= class_id < 2**31):
            raise EdgeoodError(f"{where} is not a box: {' '.join(words[:12])}\n{_FORM}")
        yield number, int(class_id), shares


def _box(numbers: Sequence[float]) -> Box:
    x, y, width, height = numbers[:4]
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _box_or_outline(numbers: Sequence[float]) -> Box:
    """An odd number at an outline's end is a confidence."""
    if len(numbers) == 4:
        return _box(numbers)
    xs, ys = numbers[: len(numbers) // 2 * 2 : 2], numbers[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def _has_visibilities(numbers: Sequence[float]) -> bool:
    """Whether key points follow its box, each with a flag of 0, 1 or 2."""
    return len(numbers) % 3 == 1 and set(numbers[6::3]) <= {0, 1, 2} and (len(numbers) % 2 == 1 or 2 in numbers[6::3])


def _are_all_key_points(lines: Sequence[Sequence[float]]) -> bool:
    """Without flags they look like outlines. But every line has as many, and they lie in its box or, unseen, at 0."""
    if len(lines) < _FEWEST_POSES or len({len(each) for each in lines}) > 1 or len(lines[0]) % 2:
        return False
    boxes, points = np.array(lines)[:, None, :4], np.array(lines)[:, 4:].reshape(len(lines), len(lines[0]) // 2 - 2, 2)
    is_inside = (np.abs(points - boxes[..., :2]) <= 0.6 * boxes[..., 2:]).all(axis=2) | ~points.any(axis=2)
    return bool(is_inside.all())
