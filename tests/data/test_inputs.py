"""What counts as one image, as many, and as too ambiguous to guess."""

import io
import os
from pathlib import Path

import networks
import numpy as np
import pandas as pd
import pytest
from networks import HALF, inputs, normalised, pictures
from PIL import Image

import edgeood

FRAMES = pictures(3, seed=1)[0]


@pytest.fixture(scope="module")
def loaded(bundle):
    return edgeood.load(bundle)


@pytest.fixture(scope="module")
def expected(bundle):
    return networks.run(bundle / "model.onnx", normalised(FRAMES))["ood_score"][:, 0]


@pytest.fixture(scope="module")
def files(write_folder):
    return sorted(write_folder(FRAMES).iterdir())


MANY = {
    "a generator of frames": lambda _: iter(FRAMES),
    "a generator of float inputs": lambda _: iter(normalised(FRAMES)),
    "a generator of PIL images": lambda _: map(Image.fromarray, FRAMES),
    "a generator of paths": iter,
    "a generator of (frame, label)": lambda _: zip(FRAMES, [0, 1, 2], strict=True),
    "a generator of lists of frames": lambda _: iter([list(FRAMES[:2]), [FRAMES[2]]]),
    "a loader that also yields paths": lambda files: iter([(FRAMES, np.arange(3), files)]),
    "a glob": lambda files: str(files[0].parent / "*.png"),
    "a recursive glob": lambda files: str(files[0].parent / "**"),
    "a mixed list": lambda files: [files[0].read_bytes(), normalised(FRAMES)[1], Image.fromarray(FRAMES[2])],
    "a list of a path and a batch": lambda files: [str(files[0]), FRAMES[1:]],
    "a tuple of frames": lambda _: tuple(FRAMES),
    "paths with labels": lambda files: (files, [0, 1, 2]),
}


@pytest.mark.parametrize("kind", MANY)
def test_three_images_give_three_results(loaded, expected, files, kind):
    np.testing.assert_allclose(loaded(MANY[kind](files)).ood_score, expected, atol=1e-4)


def test_a_generator_of_camera_frames_gives_one_result_each(loaded):
    assert len(loaded(np.full((480, 640, 3), level, np.uint8) for level in (0, 99, 200))) == 3
    assert len(loaded(np.full((480, 640), level, np.uint8) for level in (0, 99, 200))) == 3


def test_a_files_bytes_are_one_image(loaded, expected, files):
    for given in (files[0].read_bytes(), bytearray(files[0].read_bytes()), io.BytesIO(files[0].read_bytes())):
        assert loaded(given).ood_score == pytest.approx(expected[0], abs=1e-4)
    with pytest.raises(edgeood.EdgeoodError, match="not an image"):
        loaded(b"text")


@pytest.mark.sweep
@pytest.mark.parametrize("frames", [iter, list, lambda frames: iter(normalised(frames)), lambda x: list(normalised(x))])
def test_calibration_takes_single_images_one_by_one(detector, cnn, frames):
    batch = pictures(30)[0]
    found, whole = detector(cnn, frames(batch), **HALF).description, detector(cnn, batch, **HALF).description
    assert (found.images, found.threshold) == (30, pytest.approx(whole.threshold, abs=1e-3))


def test_channels_first_or_three_grey_pictures_is_not_guessed(loaded, expected):
    planes = FRAMES[0].transpose(2, 0, 1)
    for given in (planes, [planes], iter([planes])):
        with pytest.raises(edgeood.EdgeoodError, match=r"(?s)could be one picture.*array\[None\]"):
            loaded(given)
    for settled in (planes[None], (planes, 0)):
        assert loaded(settled).ood_score == pytest.approx(expected[:1], abs=1e-4)
    assert len(loaded(planes[..., None])) == len(loaded((planes, [0, 1, 2]))) == 3


def test_a_file_that_is_named_like_a_glob_is_that_file(loaded, expected, tmp_path):
    for name, frame in (("a[1].png", FRAMES[0]), ("a1.png", FRAMES[1])):
        Image.fromarray(frame).save(tmp_path / name)
    assert loaded(str(tmp_path / "a[1].png")).ood_score == pytest.approx(expected[0], abs=1e-4)
    with pytest.raises(edgeood.EdgeoodError, match="matches"):
        loaded(str(tmp_path / "*.jpg"))


def test_data_given_twice_is_both_with_their_labels(cnn, photos, write_folder, tmp_path, command):
    more = write_folder(*pictures(30, seed=5))
    done = command("export", "--data", photos, "--data", more, cnn, "-o", tmp_path, "--mean", 0.5, "--std", 0.5)
    assert done.exit_code == 0
    description = edgeood.load(tmp_path).description
    assert (description.images, description.labels[:4]) == (130, "true")
    done = command("evaluate", tmp_path, "--in", photos, "--in", more, "--ood", more, "--json")
    assert '"images": 130' in done.stdout


@pytest.mark.parametrize(
    "words",
    [
        "export {cnn} --data '' -o out",
        "export {cnn} --data {photos} --data '' -o out",
        "export {cnn} --data {photos} -o ''",
        "predict '' {photos}",
        "predict {bundle} ''",
        "evaluate {bundle} --in {photos} --ood ''",
    ],
)
def test_an_empty_path_is_not_the_current_folder(cnn, photos, bundle, command, monkeypatch, tmp_path, words):
    monkeypatch.chdir(tmp_path)
    given = [word.format(cnn=cnn, photos=photos, bundle=bundle).replace("''", "") for word in words.split()]
    assert "A path is empty" in command(*given).stderr


def test_a_tuple_of_sets_is_like_a_list_and_a_labelled_pair_is_one_set(bundle, photos):
    sets = (str(photos / "0"), str(photos / "1"))
    assert [each.name for each in edgeood.evaluate(bundle, photos, sets).ood] == list(sets)
    assert [each.images for each in edgeood.evaluate(bundle, photos, pictures(7)).ood] == [7]


@pytest.mark.parametrize(
    ("scale", "options"),
    [
        (lambda x: x / 255, HALF),
        (lambda x: x / 255, {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}),
        (lambda x: x / 255, {"mean": [0], "std": [1 / 255]}),
        (lambda x: x / 127.5 - 1, {"mean": [0], "std": [1]}),
    ],
)
def test_floats_that_contradict_the_mean_and_std_are_refused(export, cnn, scale, options):
    floats = scale(pictures(20)[0].transpose(0, 3, 1, 2).astype(np.float32))
    for data in (floats, iter([floats]), [pictures(20)[0], floats]):
        with pytest.raises(edgeood.EdgeoodError, match="taken as already preprocessed"):
            export(cnn, data, **options)


def test_floats_from_0_to_1_suit_a_model_that_takes_them(detector, cnn):
    assert detector(cnn, inputs(20) / 2 + 0.5, mean=[0], std=[1]).description.images == 20


def test_what_a_folder_should_not_hold_neither_stops_nor_hangs_an_export(
    detector, cnn, write_folder, monkeypatch, caplog
):
    folder = write_folder(*pictures(20))
    os.mkfifo(folder / "0" / "pipe.jpg")
    for name in ("itself", "0/itself.png"):
        (folder / name).symlink_to(folder / name)
    (locked := folder / "lost+found").mkdir()
    nested = [folder / "1"]
    for _ in range(1100):
        nested.append(nested[-1] / "d")
        nested[-1].mkdir()
    Image.fromarray(pictures(2, seed=9)[0][1]).save(nested[-1] / "deep.png")
    scan = os.scandir

    def scan_as_a_user(path):  # permissions would not stop root
        if path == str(locked):
            raise PermissionError(path)
        return scan(path)

    monkeypatch.setattr(os, "scandir", scan_as_a_user)
    try:
        found = detector(cnn, folder, **HALF).description
    finally:  # pytest's own clean-up recurses
        (nested[-1] / "deep.png").unlink()
        list(map(Path.rmdir, reversed(nested[1:])))
    assert (found.images, found.skipped_images, found.labels[:4]) == (21, 3, "true")
    assert all(each in caplog.text for each in ("not a regular file", "lost+found: a folder that cannot be read"))


def test_a_result_is_filtered_by_a_mask_and_keeps_its_paths_and_errors(loaded, files, tmp_path):
    result = loaded([files[0], tmp_path / "missing.png", networks.outliers(1)[0], files[1]])
    flagged = result[np.array([False, True, True, False])]
    assert (flagged.path, list(flagged.errors)) == ([str(tmp_path / "missing.png"), None], [0])
    assert flagged.is_ood.all()
    assert result[::3].label == result[[0, -1]]["label"] == ["0", "1"]


def test_a_result_goes_into_a_data_frame(loaded, files, expected):
    result = loaded(files)
    for table in (pd.DataFrame(result), pd.DataFrame(result.to_dict())):
        assert (
            " ".join(table.columns)
            == "path label class_index confidence ood_score is_ood reason frame time doubt is_accepted cause"
        )
        assert (list(table.path), list(table.label)) == (list(map(str, files)), ["0", "1", "2"])
        np.testing.assert_allclose(table.ood_score, expected, atol=1e-4)


@pytest.mark.parametrize("nothing", [[], (), np.zeros((0, 3, 16, 16), np.float32), np.zeros((0, 9, 9, 3), np.uint8)])
def test_no_images_give_an_empty_result(loaded, nothing):
    result = loaded(nothing)
    assert (len(result), result.label, result.path, result.logits.shape) == (0, [], [], (0, 5))


def test_setting_the_threshold_changes_the_verdicts(bundle, expected, tmp_path):
    detector = edgeood.load(bundle)
    assert detector.threshold == detector.description.threshold
    detector.threshold = np.median(expected) + 1e-3
    for given in (FRAMES, normalised(FRAMES)):
        assert detector(given).is_ood.tolist() == (expected == expected.max()).tolist()
    detector.threshold = 1e9
    assert detector([tmp_path / "missing.png", np.full((3, 16, 16), np.nan)]).is_ood.all()
    with pytest.raises(edgeood.EdgeoodError, match="finite"):
        detector.threshold = float("nan")
    with pytest.raises(AttributeError):
        detector.treshold = 1
