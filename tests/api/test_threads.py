"""What decoding on several threads must keep: order, bounded memory, and an end."""

import threading

import av
import numpy as np
import pytest
from networks import pictures
from PIL import Image
from videos import enlarged, write_video

from edgeood.data import sharing
from edgeood.data.datasets import batches as datasets
from edgeood.data.datasets import footage
from edgeood.data.datasets.batches import Images
from edgeood.data.images import pixel_budget as allowance
from edgeood.data.preprocessing import InputSpec, Preprocessing

STEPS = Preprocessing((16, 16), (16, 16), False, (0.0,) * 3, (1 / 255,) * 3, channels_last=True)
SPEC = InputSpec(STEPS.shape, "uint8", STEPS)
FRAMES = pictures(30)[0]


def inputs_of(items):
    return np.concatenate([batch.inputs for batch in Images(items).batches(SPEC)])


@pytest.mark.parametrize(("room", "most"), [(100, 1), (2 * 64 * 64, 2)])
def test_many_cores_hold_no_more_pictures_than_there_is_room_for(write_folder, monkeypatch, room, most):
    paths, resize = sorted(map(str, write_folder(enlarged(FRAMES[:16])).iterdir())), Preprocessing.pixels
    held, counts, together = set(), [], threading.Barrier(most, timeout=60)

    def watched(steps, picture):
        held.add(id(picture))
        together.wait()  # which also shows that the room is used
        threading.Event().wait(0.01)  # a chance for others to come in
        counts.append(len(held))
        held.remove(id(picture))
        return resize(steps, picture)

    expected = [Image.fromarray(each).resize((16, 16), Image.Resampling.BILINEAR) for each in enlarged(FRAMES[:16])]
    monkeypatch.setattr(datasets, "cores", lambda: 8)
    monkeypatch.setattr(allowance, "_PIXELS_AT_ONCE", room)
    monkeypatch.setattr(Preprocessing, "pixels", watched)
    np.testing.assert_array_equal(inputs_of(paths), expected)
    assert max(counts) <= most


def test_a_picture_that_fails_halfway_gives_its_room_back_and_holds_zeros(write_folder, monkeypatch):
    paths = sorted(write_folder(FRAMES[:4]).iterdir())
    paths[1].write_bytes(paths[1].read_bytes()[:200])
    monkeypatch.setattr(allowance, "_PIXELS_AT_ONCE", 1)
    np.testing.assert_array_equal(inputs_of(list(map(str, paths))), FRAMES[:4] * np.reshape([1, 0, 1, 1], (4, 1, 1, 1)))


@pytest.mark.parametrize("cores", [1, 8])
def test_a_videos_batches_come_in_order_and_leave_no_thread_when_dropped(tmp_path, monkeypatch, cores):
    monkeypatch.setattr(footage, "cores", lambda: cores)
    path, before = str(write_video(tmp_path / "a.mkv", FRAMES)), set(threading.enumerate())
    found = [np.asarray(frame.picture) for batch in footage.in_batches(path, 3) for frame in batch]
    np.testing.assert_array_equal(found, FRAMES[::3])
    batches = footage.in_batches(path, 1)
    next(batches)
    del batches
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("codec", ["libx264", "mjpeg"])
def test_a_frames_planes_make_the_colours_that_ffmpeg_gives_in_one_piece(tmp_path, codec):
    path = write_video(tmp_path / "a.mkv", enlarged(FRAMES[:1])[:, :38, :50], codec)
    with av.open(str(path)) as file:
        expected = next(file.decode(video=0)).to_ndarray(format="rgb24", interpolation=0x42002, threads=1)
    np.testing.assert_array_equal(next(footage.in_batches(str(path), 1))[0].picture, expected)


def test_a_shared_job_keeps_its_order_and_its_errors_and_needs_no_free_thread(monkeypatch):
    monkeypatch.setattr(sharing, "cores", lambda: 4)
    assert sharing.shared_map(lambda each: -each, range(100)) == list(range(0, -100, -1))
    with pytest.raises(ZeroDivisionError):
        sharing.shared_map(lambda each: 1 / each, [3, 2, 1, 0])
    release = threading.Event()
    for _ in range(3):
        sharing._pool().submit(release.wait)
    try:
        assert sharing.shared_map(str, [1, 2, 3]) == ["1", "2", "3"]
    finally:
        release.set()
