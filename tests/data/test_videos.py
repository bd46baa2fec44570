import json
import os
import shutil
import subprocess
import sys

import av
import numpy as np
import pytest
from networks import HALF, outliers, pictures
from videos import RATE, decoded, enlarged, fading, with_noise, write_video

import edgeood
from edgeood.data.datasets.footage import in_batches
from edgeood.data.datasets.opening import Sampled, open_data

FRAMES = pictures(30, seed=3)[0]


@pytest.fixture(scope="module")
def loaded(bundle):
    return edgeood.load(bundle, "cpu")


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "clip.mkv", FRAMES)


def first_picture(path):
    return np.asarray(next(in_batches(str(path), 1))[0].picture)


def test_a_lossless_video_scores_as_its_frames_do(loaded, clip):
    result = loaded(clip, every=4)
    np.testing.assert_allclose(result.ood_score, loaded(FRAMES[::4]).ood_score, atol=1e-4)
    assert (result.frame, result.path) == (list(range(0, 30, 4)), [str(clip)] * 8)
    assert result.time == pytest.approx([each / RATE for each in range(0, 30, 4)])
    assert [each.frame for each in loaded.stream(iter([clip]), every=20)] == [0, 20]
    assert result[[2, 1]].frame == [8, 4]


def test_videos_take_their_place_in_folders_globs_and_lists(loaded, clip, write_folder):
    folder = write_folder(FRAMES[:2])
    shutil.copy(clip, folder / "0000a.MKV")
    for given in (folder, f"{folder}/*", sorted(folder.iterdir())):
        result = loaded(given, every=15)
        assert (result.frame, result.time) == ([None, 0, 15, None], [None, 0, 0.6, None])


def test_a_title_that_is_not_utf_8_does_no_harm(tmp_path):
    path = write_video(
        tmp_path / "a.avi", FRAMES[:2], prepare=lambda each: each.container.metadata.update(title="caf?")
    )
    path.write_bytes(path.read_bytes().replace(b"caf?", "café".encode("latin-1")))
    np.testing.assert_array_equal(first_picture(path), FRAMES[0])


@pytest.mark.parametrize("every", [0, -1, 1.5])
def test_every_is_a_whole_number(loaded, clip, every):
    with pytest.raises(edgeood.EdgeoodError, match="--every cannot be"):
        loaded.stream(clip, every=every)


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="this PyAV cannot write a rotation")
@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_frame_is_turned_as_its_metadata_says(tmp_path, turns, is_mirrored):
    frame = outliers(1)[0][:10]
    path = write_video(
        tmp_path / "a.mov", [frame], "png", prepare=lambda stream: stream.set_display_rotation(90 * turns, is_mirrored)
    )
    np.testing.assert_array_equal(first_picture(path), np.rot90(frame, turns)[:, :: -1 if is_mirrored else 1])


@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize(("matrix", "red", "blue"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114), (9, 0.2627, 0.0593)])
def test_colours_follow_the_stated_matrix_and_range(tmp_path, matrix, red, blue, is_full):
    colour = np.array([220, 40, 90])
    luma = colour @ [red, 1 - red - blue, blue]
    chroma = np.array([(colour[2] - luma) / (1 - blue), (colour[0] - luma) / (1 - red)]) / 2
    yuv = [luma, *(128 + chroma)] if is_full else [16 + luma * 219 / 255, *(128 + chroma * 224 / 255)]
    with av.open(str(tmp_path / "a.mkv"), "w") as file:
        stream = file.add_stream("ffv1", RATE, width=16, height=16, pix_fmt="yuv444p")
        frame = av.VideoFrame.from_ndarray(np.tile(np.rint(yuv).astype(np.uint8)[:, None, None], (16, 16)), "yuv444p")
        for each in (frame, stream.codec_context):
            each.colorspace, each.color_range = matrix, 1 + is_full
        file.mux([*stream.encode(frame), *stream.encode()])
    np.testing.assert_allclose(first_picture(tmp_path / "a.mkv")[8, 8], colour, atol=1)


KINDS = [
    ("a.mp4", "libx264", {"container": {"movflags": "faststart"}}),
    ("a.mkv", "libx264", {}),
    ("long sound.mkv", "libx264", {"sound": 6}),
    ("a.avi", "mjpeg", {}),
]


@pytest.mark.parametrize("harm", ["cut", "holed"])
@pytest.mark.parametrize(("name", "codec", "settings"), KINDS)
def test_damage_is_reported_and_the_rest_is_scored(bundle, loaded, tmp_path, command, name, codec, settings, harm):
    path = write_video(tmp_path / name, enlarged(fading(10, 12)), codec, options={"g": "20"}, **settings)
    assert (len(whole := loaded(path)), whole.errors) == (120, {})
    content = path.read_bytes()
    middle, hole = len(content) // 2, len(content) // 10
    path.write_bytes(content[:middle] + (b"" if harm == "cut" else b"\xff" * hole + content[middle + hole :]))
    done = command("predict", bundle, path, "--every", 7, "--json")
    rows = list(map(json.loads, done.stdout.splitlines()))
    broken = [row for row in rows if "error" in row]
    assert (done.exit_code, rows[3]["frame"], "error" in rows[3]) == (1, 21, False)
    assert {(row["is_ood"], row["reason"]) for row in broken} == {(True, "unreadable or not finite")}
    assert f"{name}: the video is" in done.stderr


def test_what_is_no_video_is_an_error_alone_and_an_entry_among_others(loaded, clip, tmp_path):
    (tmp_path / "empty.mp4").touch()
    os.mkfifo(tmp_path / "pipe.mp4")
    with pytest.raises(edgeood.EdgeoodError, match=r"empty\.mp4: not a video"):
        loaded(tmp_path / "empty.mp4")
    result = loaded([tmp_path / "pipe.mp4", clip, tmp_path / "missing.mp4"], every=30)
    assert [why.rpartition(": ")[2] for why in result.errors.values()] == [
        "not a regular file",
        "No such file or directory",
    ]
    assert list(result.errors) == [0, 2]


def test_a_name_is_never_a_url_and_a_playlist_pulls_in_nothing(loaded, clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.ts", FRAMES[:5], "libx264")
    for name in ("concat:other.ts", "file:other.ts", "a%d.mkv"):
        shutil.copy(clip, name)
        assert len(loaded(name)) == 30
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.ts\n")
    assert len(decoded(tmp_path / "list.mp4")) == 5  # left to itself, FFmpeg follows it
    with pytest.raises(edgeood.EdgeoodError, match="not a video"):
        loaded("list.mp4")


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.h264"])
def test_frames_are_found_again_in_any_order(loaded, tmp_path, name):
    path = write_video(tmp_path / name, fading(25, 12), "libx264", options={"g": "30"})
    data, spec = open_data(Sampled(path, every=2)), loaded.description.input
    in_order = np.concatenate([batch.inputs for batch in data.batches(spec)])
    rows = np.array([140, 3, 3, 4, 149, 0, 16, 75])
    np.testing.assert_array_equal(list(data.recall(spec, rows)), in_order[rows])
    assert (data.count, data.name_of(3)) == (150, f"{path} frame 6")


def test_stored_features_follow_the_file_and_the_step(tmp_path):
    path = write_video(tmp_path / "a.mkv", FRAMES)
    before = [open_data(Sampled(path, every)).identity() for every in (1, 1, 2)]
    write_video(path, FRAMES[::-1])
    assert before[0] == before[1]
    assert len({*before, open_data(path).identity()}) == 3


def test_a_long_video_is_streamed_in_flat_memory(bundle, tmp_path):
    program = """
import resource, sys, edgeood
results = edgeood.load(sys.argv[1], "cpu").stream(sys.argv[2])
peaks = [resource.getrusage(resource.RUSAGE_SELF).ru_maxrss for _ in results]
print(len(peaks), (peaks[-1] - peaks[40]) // 1024)
"""
    frames = [enlarged(FRAMES[:1], 30)[0]] * 300  # 200 MB
    path = write_video(tmp_path / "a.mp4", frames, "libx264", options={"preset": "ultrafast"})
    done = subprocess.run([sys.executable, "-c", program, bundle, path], capture_output=True, check=True)
    count, megabytes = map(int, done.stdout.split())
    assert count == 300
    assert megabytes < 30


def test_the_rate_holds_on_a_slowly_changing_video(detector, cnn, tmp_path):
    path = write_video(tmp_path / "a.mkv", fading(60, 12))
    for data in (path, iter([path])):
        found = detector(cnn, data, **HALF)
        assert found.description.images + found.description.set_aside_images == 720
    assert found(fading(300, 3, seed=1)).is_ood.mean() <= found.description.false_alarm_range[1]


def test_drifting_light_is_few_scenes_as_a_video_and_as_stills(detector, cnn, tmp_path):
    frames = with_noise(FRAMES[:1] * np.linspace(0.6, 1.1, 400).reshape(-1, 1, 1, 1), level=0.3)
    for data in (write_video(tmp_path / "a.mkv", frames), frames):
        assert 12 <= detector(cnn, data, **HALF).description.scenes <= 80


def test_clips_of_one_object_each_are_one_scene_each(detector, cnn, tmp_path, caplog):
    for number, still in enumerate(FRAMES[:8]):
        write_video(tmp_path / f"{number}.mkv", with_noise(np.repeat([still], 10, 0), number, 0.5))
    assert detector(cnn, tmp_path, **HALF).description.scenes in (7, 8)  # two of one class are very alike
    assert "different scenes, too few" in caplog.text


def test_a_fixed_camera_on_a_still_view_calibrates(detector, cnn, tmp_path):
    view = np.repeat(FRAMES[:1], 200, 0)
    found = detector(cnn, write_video(tmp_path / "a.mkv", with_noise(view)), **HALF)
    assert found(with_noise(view, seed=1)).is_ood.mean() <= found.description.false_alarm_range[1] < 0.15
    assert found(FRAMES[1:5]).is_ood.all()


def test_every_command_takes_every(cnn, tmp_path, command):
    def run(*words):
        return json.loads(command(*words, "--every", 2, "--json").stdout)

    (tmp_path / "data").mkdir()
    write_video(tmp_path / "data" / "a.mkv", pictures(120)[0])
    inside, ood = write_video(tmp_path / "in.mkv", FRAMES), write_video(tmp_path / "ood.mkv", outliers(10))
    model = [cnn, "--data", tmp_path / "data", "--mean", 0.5, "--std", 0.5, "--keep-strangers"]
    assert run("export", *model, "-o", tmp_path / "out", "--precision", "fp16")["images"] == 60
    assert run("calibrate", *model, "-o", tmp_path / "saved.npz")["images"] == 60
    result = run("evaluate", tmp_path / "out", "--in", inside, "--ood", ood, "--report", tmp_path / "a.html")
    assert (result["in"]["images"], result["ood"][0]["images"]) == (15, 5)
    assert "--every 2" in run("compare", *model, "--in", inside, "--ood", ood, "--methods", "msp")["command"]
    refused = command("export", cnn, "--calibration", tmp_path / "saved.npz", "-o", tmp_path / "b", "--every", 2)
    assert "say how to read --data" in refused.stderr
