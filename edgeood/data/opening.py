"""Recognising what the user passed as data."""

from collections.abc import Iterable, Iterator, Sized
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from edgeood.arrays import Array
from edgeood.data.datasets import NO_GROUP, Dataset, Indexed, Inputs, Pictures, Stream
from edgeood.data.folders import class_folder, find_images
from edgeood.errors import EdgeoodError, explained

_DEPTHS = (1, 3, 4)


def open_data(data: Any) -> Dataset:
    """A folder, a file, an array, a pair (images, labels), a list of pictures, or an iterable of batches."""
    if isinstance(data, Dataset):
        return data
    if isinstance(data, str | PathLike):
        return _from_path(Path(data))
    if isinstance(data, Image.Image):
        return Pictures([data])
    if _is_array(data) or _is_labelled(data):
        return _from_batch(data)
    if isinstance(data, list | tuple) and all(map(_is_picture, data)):
        return Pictures([item for each in data for item in _expand(each)])
    if isinstance(data, Iterable):
        source = getattr(data, "dataset", None)
        batches = _Repeatable(data) if isinstance(data, Sized) and source is not None else map(_from_batch, data)
        names = getattr(getattr(source, "dataset", source), "classes", None)  # a Subset wraps the ImageFolder
        return Stream(batches, len(source) if isinstance(source, Sized) else None, names and list(map(str, names)))
    raise EdgeoodError(f"Cannot read images from {type(data).__name__}. Pass a folder, an array or a DataLoader.")


def open_inputs(data: Any, shape: tuple[int, ...]) -> tuple[Dataset, bool]:
    """As `open_data`, but one image need not be in a batch. Also says whether it was just one."""
    if _is_array(data):
        array = _to_numpy(data)
        if array.shape == shape or (array.dtype.kind == "u" and _is_one_picture(array)):
            return _from_batch(array[None]), True
    if isinstance(data, list | tuple) and data and all(_is_array(each) and each.shape == shape for each in data):
        return _from_batch(np.stack([_to_numpy(each) for each in data])), False
    is_file = isinstance(data, str | PathLike) and Path(data).suffix.lower() != ".npy" and not Path(data).is_dir()
    return open_data(data), is_file or isinstance(data, Image.Image)


class _Repeatable:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __iter__(self) -> Iterator[Indexed]:
        return map(_from_batch, self._loader)

    def __len__(self) -> int:
        return len(self._loader)


def _from_path(path: Path) -> Indexed:
    if not path.exists():
        raise EdgeoodError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        paths = find_images(path)
        numbers: dict[str, int] = {}
        folders = (class_folder(each, path) for each in paths)
        groups = [numbers.setdefault(folder, len(numbers)) if folder else NO_GROUP for folder in folders]
        return Pictures(paths, np.array(groups), list(numbers))
    if path.suffix.lower() == ".npy":
        with explained(f"{path} is not a whole NumPy array", "Save it again with numpy.save."):
            return _from_batch(np.load(path, mmap_mode="r", allow_pickle=False))
    return Pictures([str(path)])


def _from_batch(batch: Any) -> Indexed:
    labels = None
    if isinstance(batch, list | tuple) and batch:
        batch, labels = batch[0], _to_numpy(batch[1]) if len(batch) > 1 else None
    if not _is_array(batch) or len(batch.shape) < 2:
        raise EdgeoodError("Each batch must be an array with one row an image, or a pair (images, labels).")
    array = _to_numpy(batch)
    if array.dtype.kind == "f":
        return Inputs(array, labels)
    if array.ndim == 4 and array.shape[3] not in _DEPTHS and array.shape[1] in _DEPTHS:
        array = np.moveaxis(array, 1, 3)
    if array.dtype not in (np.uint8, np.uint16) or not (array.ndim == 3 or array.shape[3:] in [(1,), (3,), (4,)]):
        raise EdgeoodError(
            f"An array of type {array.dtype} and shape {list(array.shape)} is neither pictures (uint8, [N, H, W, 3] "
            "or [N, H, W]) nor preprocessed inputs (float). Convert it to one of them."
        )
    return Pictures(array, labels)


def _expand(item: Any) -> list[Any]:
    if not isinstance(item, str | PathLike):
        return [item]
    return find_images(Path(item)) if Path(item).is_dir() else [str(item)]


def _is_array(data: Any) -> bool:
    return hasattr(data, "__array__") and hasattr(data, "shape")


def _is_labelled(data: Any) -> bool:
    if not (isinstance(data, list | tuple) and len(data) == 2 and _is_array(data[0])):
        return False
    return len(data[1].shape) == 1 if _is_array(data[1]) else np.isscalar(next(iter(data[1]), None))


def _is_picture(item: Any) -> bool:
    is_frame = isinstance(item, np.ndarray) and item.dtype.kind == "u" and _is_one_picture(item)
    return is_frame or isinstance(item, str | PathLike | Image.Image)


def _is_one_picture(array: Array) -> bool:
    return array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _DEPTHS)


def _to_numpy(data: Any) -> Array:
    return np.asarray(data.detach().cpu() if hasattr(data, "detach") else data)
