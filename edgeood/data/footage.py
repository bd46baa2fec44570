"""Putting a video's frames in its place among other images."""

from collections.abc import Iterator
from itertools import groupby, islice

import numpy as np

from edgeood.data.datasets import BATCH_SIZE, Images
from edgeood.data.folders import has_video_suffix
from edgeood.data.video import read_frames
from edgeood.progress import bar


def with_frames(images: Images, every: int) -> Images:
    """With random access. Only decoding tells which frames a video really has, so each is read through once."""
    if not _has_videos(images):
        return images
    items, rows = [], []
    with bar("Finding frames", None) as progress:
        for row, item in enumerate(images.items):
            for each in read_frames(item, every, pictures=False) if _is_video(item) else [item]:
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
            frames = read_frames(images.items[row], every, pictures=True)
            while part := list(islice(frames, BATCH_SIZE)):
                yield Images(part)


def _has_videos(images: Images) -> bool:
    return isinstance(images.items, list) and any(map(_is_video, images.items))


def _is_video(item: object) -> bool:
    return isinstance(item, str) and has_video_suffix(item)
