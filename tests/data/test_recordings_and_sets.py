"""Recordings as recorders write them, and YOLO data sets as labelling tools do."""

import struct
import warnings

import av
import networks
import numpy as np
import pytest
from PIL import Image
from videos import enlarged, write_video

import edgeood
from edgeood.data.datasets.opening import Sampled, open_data

FRAMES = enlarged(networks.pictures(45)[0], 8)
KEY_EVERY_15 = {
    "libx264": {"g": "15", "sc_threshold": "0"},
    "libx265": {"x265-params": "keyint=15:scenecut=0:open-gop=0:log-level=0"},
}


@pytest.fixture(scope="module")
def predict(bundle):
    return edgeood.load(bundle, "cpu")


@pytest.fixture(scope="module", params=KEY_EVERY_15)
def segment(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("segment") / "a.ts"
    return write_video(path, FRAMES, request.param, options=KEY_EVERY_15[request.param])


def place_of(path, number):
    with av.open(str(path)) as file:
        return [each.pos for each in file.demux()][number]


def test_segments_that_are_joined_end_to_end_are_whole(predict, segment, tmp_path):
    (tmp_path / "joined.ts").write_bytes(3 * segment.read_bytes())
    result = predict(tmp_path / "joined.ts")
    assert not result.errors
    np.testing.assert_allclose(result.ood_score, np.tile(predict(segment).ood_score, 3), atol=1e-3)


def test_a_frame_that_is_lost_between_key_frames_is_still_damage(predict, segment, tmp_path):
    content = segment.read_bytes()
    (tmp_path / "lost.ts").write_bytes(content[: place_of(segment, 20)] + content[place_of(segment, 21) :])
    assert "is damaged from frame" in str(predict(tmp_path / "lost.ts").errors)


def test_a_recording_that_starts_between_key_frames_starts_at_the_next(predict, segment, tmp_path):
    (tmp_path / "late.ts").write_bytes(segment.read_bytes()[place_of(segment, 5) :])
    result = predict(tmp_path / "late.ts")
    assert not result.errors
    np.testing.assert_allclose(result.ood_score, predict(segment).ood_score[15:], atol=1e-3)


def test_a_dahua_recording_in_a_folder_is_read(predict, tmp_path):
    plain = write_video(tmp_path / "a.h264", FRAMES, "libx264", options={"bf": "0"})
    (folder := tmp_path / "recordings").mkdir()
    with av.open(str(plain)) as source, (folder / "a.dav").open("wb") as file:
        for number, packet in enumerate(each for each in source.demux() if each.size):
            about = bytes([0x80, 0, 16, 16, 0x81, 0, 2, 25])  # the size in eights; H.264 at 25 frames a second
            kind, length = 0xFD if packet.is_keyframe else 0xFC, packet.size + 40
            file.write(struct.pack("<4sB3xIIIHBx", b"DHAV", kind, number, length, 0x6C420000, 40 * number, len(about)))
            file.write(about + bytes(packet) + struct.pack("<4sI", b"dhav", length))
    np.testing.assert_allclose(predict(folder).ood_score, predict(plain).ood_score, atol=1e-3)


def test_files_of_an_unknown_kind_are_named_and_sidecars_are_not(predict, write_folder, caplog):
    folder = write_folder(FRAMES[:2])
    for name in ("labels.txt", "Thumbs.db", "night.cr2"):
        (folder / name).touch()
    assert len(predict(folder)) == 2
    assert caplog.messages == [f"Passing over 1 files of kinds that edgeood does not read: {folder / 'night.cr2'}"]


@pytest.mark.parametrize("name", ["large.png", "large.tiff"])
def test_a_picture_between_pillows_limit_and_ours_gives_no_warning(predict, tmp_path, monkeypatch, name):
    Image.fromarray(FRAMES[0]).save(tmp_path / name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10_000)
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        assert predict(tmp_path / name).is_valid
    assert not raised


def boxes_of(folder, text):
    (folder / "0000.txt").write_text(text)
    return [each.shares for each in open_data(Sampled(folder, boxes=True)).items]


@pytest.mark.parametrize(
    "line",
    [
        "0 0.2 0.3 0.6 0.4 0.3 0.7",
        "0 0.2 0.3 0.6 0.3 0.6 0.7 0.2 0.7 0.93",  # with a confidence
        "0 0.4 0.5 0.4 0.4 0.3 0.4 2 0 0 0",  # two key points
    ],
)
def test_an_outline_or_a_pose_among_boxes_gives_its_box(write_folder, line):
    found = boxes_of(write_folder(FRAMES[:1]), f"1 0.5 0.5 1 1\n{line}\n")
    np.testing.assert_allclose(found, [[0, 0, 1, 1], [0.2, 0.3, 0.6, 0.7]])


def test_a_set_of_key_points_with_no_flags_is_not_taken_for_outlines(write_folder):
    found = boxes_of(write_folder(FRAMES[:1]), "0 0.4 0.5 0.4 0.4 0.3 0.4 0.5 0.6\n" * 12)
    np.testing.assert_allclose(found, [[0.2, 0.3, 0.6, 0.7]] * 12)


@pytest.fixture
def yolo_set(tmp_path):
    for part, count in (("train", 3), ("valid", 2)):
        for kind in ("images", "labels"):
            (tmp_path / "set" / part / kind).mkdir(parents=True)
        for index in range(count):
            Image.fromarray(FRAMES[index]).save(tmp_path / f"set/{part}/images/{index}.png")
            (tmp_path / f"set/{part}/labels/{index}.txt").write_text("0 0.5 0.5 0.5 0.5\n" * 2)
    (tmp_path / "set/list.txt").write_text("./valid/images/0.png\n\n./valid/images/1.png\n")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("set/data.yaml", "train: train/images\nval: valid/images\ntest:\nnames: [a]\ndownload: exit 1"),
        ("set/data.yaml", "train: ../train/images\nval: ../valid/images\ntest: ../test/images"),
        ("data.yml", "\ufeffpath: set\r\ntrain: [train\\images]\r\nval: list.txt\r\n"),
        ("set/data.yaml", "path: /where/it/was/made\ntrain: train/images\nval: valid/images"),
    ],
)
def test_a_data_yaml_stands_for_the_set_that_it_names(yolo_set, name, text):
    (yolo_set / name).write_text(text, "utf-8")
    assert open_data(yolo_set / name).unseen.tolist() == [False] * 3 + [True] * 2
    assert open_data(Sampled(yolo_set / name, boxes=True)).unseen.tolist() == [False] * 6 + [True] * 4


@pytest.mark.parametrize(
    ("text", "message"),
    [("names: [a]", "names no images"), ("train: gone", "names gone as `train`"), ("train: [", "Cannot read the data")],
)
def test_a_data_yaml_that_leads_nowhere_says_so(tmp_path, text, message):
    (tmp_path / "data.yaml").write_text(text)
    with pytest.raises(edgeood.EdgeoodError, match=message):
        open_data(tmp_path / "data.yaml")
