"""Putting a video's frames in its place among other images."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import groupby, islice, takewhile

import numpy as np

from edgeood.data.datasets.batches import BATCH_SIZE, Images
from edgeood.data.datasets.folders import has_video_suffix
from edgeood.data.sharing import cores
from edgeood.data.video.frames import Frame, decode, with_picture
from edgeood.progress import bar


def with_frames(images: Images, every: int) -> Images:
    """With random access. Only decoding tells which frames a video really has, so each is read through once."""
    if not _has_videos(images):
        return images
    items, rows = [], []
    with bar("Finding frames", None) as progress:
        for row, item in enumerate(images.items):
            for each in _frames(item, every) if _is_video(item) else [item]:
                items.append(each)
                rows.append(row)
                progress.update()
    found = Images(items, images.groups[rows], images.group_names)
    found.unseen = images.unseen[rows]
    return found


def in_parts(images: Images, every: int) -> Iterator[Images]:
    """To be read once and in order. A video comes a batch at a time, so its length does not matter."""
    if not _has_videos(images):
        yield images
        return
    for is_video, rows in groupby(range(images.count), lambda row: _is_video(images.items[row])):
        if not is_video:
            yield images.subset(np.array(list(rows)))
            continue
        for row in rows:
            yield from map(Images, in_batches(images.items[row], every))


def in_batches(path: str, every: int) -> Iterator[list[Frame]]:
    """With their pictures. Other threads decode and convert the next batch while the caller works on this one."""
    is_over, pool = threading.Event(), ThreadPoolExecutor(cores())

    def start_batch() -> list[Future[Frame]]:
        return [pool.submit(with_picture, *each) for each in islice(chosen, BATCH_SIZE)]

    with closing(decode(path)) as decoded, pool:
        chosen = (each for each in takewhile(lambda _: not is_over.is_set(), decoded) if each[0].is_among(every))
        try:
            upcoming = pool.submit(start_batch)
            while batch := [each.result() for each in upcoming.result()]:
                upcoming = pool.submit(start_batch)
                yield batch
        finally:
            is_over.set()  # with a large `every`, the batch that nobody wants would take long


def _frames(path: str, every: int) -> Iterator[Frame]:
    return (frame for frame, _ in decode(path) if frame.is_among(every))


def _has_videos(images: Images) -> bool:
    return isinstance(images.items, list) and any(map(_is_video, images.items))


def _is_video(item: object) -> bool:
    return isinstance(item, str) and has_video_suffix(item)
