"""Deciding what the user passed as images. docs/python.md states these rules, and nothing else applies any."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set, Sized
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from edgeood.arrays import Array, Shape
from edgeood.data.datasets.batches import NO_GROUP, Dataset, Images, Stream
from edgeood.data.datasets.folders import find_images, has_image_suffix, has_video_suffix, places_of
from edgeood.data.datasets.footage import in_parts, with_frames
from edgeood.data.datasets.yolo import NoLabelFilesError, labelled_crops
from edgeood.data.datasets.yolo_sets import images_of_set
from edgeood.data.video.frames import require_every
from edgeood.errors import EdgeoodError, explained
from edgeood.options import user_path
from edgeood.progress import log

_DEPTHS = (1, 3, 4)  # grey, colour, and colour with alpha
_DATA_SETS = (".yaml", ".yml")
_BYTES = (bytes, bytearray, memoryview)


@dataclass(frozen=True)
class Sampled:
    """Data, and which parts of its files to take. It goes wherever data does, and is read by `open_data`."""

    data: Any
    every: int = 1  # of a video's frames, one in so many
    boxes: bool = False  # whether the images are the boxes of YOLO label files
    box_classes: bool = False  # whether those files' class ids are the classifier's

    def __post_init__(self) -> None:
        require_every(self.every)

    def parts_of(self, images: Images) -> Images:
        if self.boxes:
            return labelled_crops(images, with_classes=self.box_classes)
        return with_frames(images, self.every)


def open_data(data: Any, shape: Shape | None = None) -> Dataset:
    """`shape` is that of the network's input, if it is known yet. Only it tells one float input from a batch."""
    sampled = data if isinstance(data, Sampled) else Sampled(data)
    data = sampled.data

    def read_part(part: Any, shape: Shape | None) -> Images:
        return sampled.parts_of(_read_part(part, shape))

    if isinstance(data, Dataset):
        return data
    if _is_stream(data):
        return _open_stream(data, read_part)
    if shape is None and _is_list(data) and not is_labelled(data) and any(map(_holds_floats, data)):
        return Stream(data, read_part)  # read once the network's shape is known
    return sampled.parts_of(list_images(data, shape))


def open_boxes_if_any(name: str, data: Sampled, shape: Shape | None) -> Dataset:
    """Unrelated pictures, such as textures, come with no boxes."""
    try:
        return open_data(data, shape)
    except NoLabelFilesError:
        log.warning("%s has no label files, so its images are scored whole.", name)
        return open_data(replace(data, boxes=False), shape)


def open_once(data: Any, shape: Shape, every: int) -> Iterator[Dataset]:
    """For one pass in order, in which a video is decoded once and in constant memory."""
    require_every(every)
    if isinstance(data, Dataset):
        return iter([data])
    listed = (_read_part(part, shape) for part in data) if _is_stream(data) else [list_images(data, shape)]
    return (part for images in listed for part in in_parts(images, every))


def list_images(data: Any, shape: Shape | None) -> Images:
    """With each video as one item."""
    if isinstance(data, str | PathLike) and has_image_suffix(str(data)) and not _is_glob(str(data)):
        _require_exists(Path(data))  # among many, a missing image is only unreadable
    return _read(data, shape)


def is_one_video(data: Any) -> bool:
    return isinstance(data, str | PathLike) and has_video_suffix(str(data)) and Path(data).is_file()


def is_one_image(data: Any, shape: Shape) -> bool:
    """Whether it is an image, as opposed to a collection that may happen to hold one."""
    if isinstance(data, str | PathLike):
        return (
            Path(data).is_file() and Path(data).suffix.lower() not in (".npy", *_DATA_SETS) and not is_one_video(data)
        )
    if _is_array(data):
        array = _to_numpy(data)
        return array.shape == shape if array.dtype.kind == "f" else _is_one_picture(array)
    return isinstance(data, (Image.Image, *_BYTES)) or hasattr(data, "read")


def is_labelled(data: Any) -> bool:
    """Whether it is a pair (images, labels), or (image, label)."""
    if not (_is_list(data) and len(data) == 2):
        return False
    labels = data[1]
    if _is_array(labels):
        is_vector = len(labels.shape) <= 1
        # Two float vectors are two inputs, for a network that takes vectors.
        return is_vector and not (_holds_floats(labels) and getattr(data[0], "shape", None) == labels.shape)
    return isinstance(labels, int) or (_is_list(labels) and bool(labels) and isinstance(labels[0], int | np.integer))


def _read(data: Any, shape: Shape | None) -> Images:
    if isinstance(data, str | PathLike):
        return _read_path(user_path(data), shape)
    if isinstance(data, Image.Image):
        return Images([data])
    if isinstance(data, _BYTES) or hasattr(data, "read"):
        return Images([bytes(data.read() if hasattr(data, "read") else data)])
    if _is_array(data):
        return Images(_rows(_to_numpy(data), shape))
    if is_labelled(data):
        labels = np.atleast_1d(_to_numpy(data[1]))
        if _is_array(data[0]):
            return Images(_rows(_to_numpy(data[0]), shape, len(labels)), labels)
        return Images(_read(data[0], shape).items, labels)
    if _is_list(data) or _is_stream(data):
        return _join([_read(each, shape) for each in data])
    raise EdgeoodError(
        f"Cannot read images from {type(data).__name__}. Pass a path, a PIL image, an array, a list or a DataLoader."
    )


def _read_part(part: Any, shape: Shape | None) -> Images:
    """What a loader yields. Whatever follows its images and labels, such as their paths, is passed over."""
    return _read(part[:2] if _is_list(part) and is_labelled(part[:2]) else part, shape)


def _open_stream(data: Any, read_part: Callable[[Any, Shape | None], Images]) -> Stream:
    source = getattr(data, "dataset", data)  # a DataLoader's
    names = getattr(getattr(source, "dataset", source), "classes", None)  # a Subset wraps the ImageFolder
    is_loader = isinstance(data, Sized) and isinstance(source, Sized) and source is not data
    count = len(source) if is_loader else None
    return Stream(data, read_part, count, None if names is None else list(map(str, names)))


def _read_path(path: Path, shape: Shape | None) -> Images:
    if os.path.isdir(path):  # noqa: PTH112 (Path's own raises where it may not look)
        paths = find_images(path)
        return _grouped(paths, *places_of(paths, path))
    if _is_glob(str(path)):
        matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207 (Path.glob takes no absolute pattern)
        files = [each for each in matches if has_image_suffix(each) or each.lower().endswith(".npy")]
        if not (chosen := files or [each for each in matches if Path(each).is_dir()]):
            raise EdgeoodError(f"No image or folder matches {path}. Check the pattern.")
        return _join([_read_path(Path(each), shape) for each in chosen])
    if not has_image_suffix(str(path)):
        _require_exists(path)
    if path.suffix.lower() in _DATA_SETS:
        named = images_of_set(path)
        return _grouped(list(named), [""] * len(named), list(named.values()))
    if path.suffix.lower() != ".npy" or not path.is_file():
        return Images([str(path)])
    with explained(f"{path} is not a whole NumPy array", "Save it again with numpy.save."):
        array = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    return Images(_rows(array, shape))


def _rows(array: Array, shape: Shape | None, labels: int | None = None) -> Array:
    """The array with one row an image, and pictures' channels last. `labels` is how many came with it."""
    if array.dtype.kind == "f" and array.ndim > 0:
        is_one = array.shape == shape or array.ndim == 1 or (shape is None and labels == 1 != len(array))
        return array[None] if is_one else array
    if array.dtype.kind == "u" and array.dtype.itemsize <= 2:
        if _is_one_picture(array):
            return array[None]
        if array.ndim == 3:
            return _grey_or_channels_first(array, labels)
        if array.ndim == 4 and array.shape[3] in _DEPTHS:
            return array
        if array.ndim == 4 and array.shape[1] in _DEPTHS:
            return np.moveaxis(array, 1, 3)
    raise EdgeoodError(
        f"An array of type {array.dtype} and shape {list(array.shape)} is neither pictures (uint8, [N, H, W, 3] "
        "or [N, H, W]) nor preprocessed inputs (float). Convert it to one of them."
    )


def _grey_or_channels_first(array: Array, labels: int | None) -> Array:
    if len(array) not in _DEPTHS[1:] or labels == len(array):
        return array
    if labels == 1:
        return np.moveaxis(array, 0, 2)[None]
    raise EdgeoodError(
        f"An array of shape {list(array.shape)} could be one picture with its channels first, or {len(array)} grey "
        "ones.\nPass array[None] for the first, or array[..., None] for the second."
    )


def _join(parts: Sequence[Images]) -> Images:
    """Class folders of the same name are one class. Where some parts have such folders, numbered labels are dropped."""
    if len(parts) == 1:
        return parts[0]
    items = [item for part in parts for item in part.items]
    if all(part.group_names is None for part in parts):
        return Images(items, np.array([group for part in parts for group in part.groups.tolist()], np.int64))
    folders = [
        part.group_names[group] if part.group_names and group != NO_GROUP else ""
        for part in parts
        for group in part.groups.tolist()
    ]
    return _grouped(items, folders, [each for part in parts for each in part.unseen.tolist()])


def _grouped(items: Sequence[Any], folders: Sequence[str], unseen: Sequence[bool]) -> Images:
    numbers: dict[str, int] = {}
    groups = [numbers.setdefault(folder, len(numbers)) if folder else NO_GROUP for folder in folders]
    images = Images(items, np.array(groups), list(numbers))
    images.unseen = np.array(unseen)
    return images


def _require_exists(path: Path) -> None:
    if not os.path.lexists(path):
        raise EdgeoodError(f"{path} does not exist. Check the path.")


def _is_glob(path: str) -> bool:
    """A file whose name merely looks like a pattern is that file."""
    return any(character in path for character in "*?[") and not os.path.lexists(path)


def _is_one_picture(array: Array) -> bool:
    return array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _DEPTHS)


def _is_list(data: Any) -> bool:
    return isinstance(data, list | tuple)


def _is_array(data: Any) -> bool:
    return hasattr(data, "__array__") and hasattr(data, "shape")


def _is_stream(data: Any) -> bool:
    """A generator, a loader or a data set. A dict or a set has no order to give results in."""
    if isinstance(data, (str, list, tuple, Mapping, Set, *_BYTES)) or _is_array(data) or hasattr(data, "read"):
        return False
    return isinstance(data, Iterable) or (isinstance(data, Sized) and hasattr(data, "__getitem__"))


def _holds_floats(data: Any) -> bool:
    return any(map(_holds_floats, data)) if _is_list(data) else _is_array(data) and "float" in str(data.dtype)


def _to_numpy(data: Any) -> Array:
    return np.asarray(data.detach().cpu() if hasattr(data, "detach") else data)
