import csv
import json
from pathlib import Path

import numpy as np
import pytest
from networks import inputs, normalised, outliers, pictures
from PIL import Image
from videos import write_video

import edgeood
from edgeood.cli.spreadsheet import csv_line

NORMAL, STRANGE = pictures(100)[0][:2], outliers(4)


class HandMade:
    """A runtime whose outputs are given."""

    name = "cpu"

    def __init__(self, scores, **more):
        scores = np.array(scores, np.float32)[:, None]
        self.outputs = {"logits": np.zeros((len(scores), 5)), "ood_score": scores, "is_ood": scores > 1, **more}

    def run(self, *_):
        return {name: each.copy() for name, each in self.outputs.items()}


def test_a_reason_is_the_graphs_or_else_the_usual_one(bundle):
    description, scores = edgeood.load(bundle).description, [0, 0.9, 2, 9, 1e38]
    plain = edgeood.Detector(HandMade(scores), description)(inputs(5))
    assert plain.reason == [None, None, *["unlike the calibration images"] * 2, "unreadable or not finite"]
    assert plain.heatmap is None
    detector = edgeood.Detector(HandMade(scores, reason=np.int32([[0], [0], [3], [4], [0]])), description)
    assert detector(inputs(5)).reason[:4] == [None, None, "poor image", "like a rejected example"]
    detector.threshold = 0.5
    assert detector(inputs(5))[1].to_dict()["reason"] == "unlike the calibration images"
    detector.threshold = 5
    assert detector(inputs(5)).reason[2:] == [None, "like a rejected example", "unreadable or not finite"]


def test_an_unreadable_image_has_its_own_reason_and_no_heatmap(bundle, tmp_path):
    runtime = HandMade([2, 2], reason=np.int32([[1], [1]]), heatmap=np.ones((2, 3, 4), np.float32))
    result = edgeood.Detector(runtime, edgeood.load(bundle).description)([NORMAL[0], tmp_path / "missing.png"])
    assert result.reason == ["unlike its class", "unreadable or not finite"]
    np.testing.assert_array_equal(result[0].heatmap, np.ones((3, 4)))
    assert np.isnan(result.heatmap[1]).all()


def test_the_table_has_a_header_and_a_flagged_line_reads_as_unknown(bundle, tmp_path, command):
    path = write_video(tmp_path / "a.mkv", [NORMAL[1], STRANGE[0]])
    header, accepted, flagged = command("predict", bundle, path).stdout.splitlines()
    row = json.loads(command("predict", bundle, path, "--json").stdout.splitlines()[1])
    assert header.split() == ["Verdict", "Score", "Doubt", "Confidence", "Label", "Cause", "Reason", "Path"]
    assert accepted[header.index("Label") :].split()[:2] == ["1", "-"]
    assert flagged[header.index("Label") :].startswith(f"unknown (best guess: {row['class_index']})")
    assert flagged[header.index("Reason") :].startswith(row["reason"])
    assert flagged.endswith("a.mkv frame 1, 0.04 s")
    assert (row["label"], row["frame"], row["time"]) == (str(row["class_index"]), 1, 0.04)


def test_csv_has_the_values_of_json(bundle, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(NORMAL[0]).save('=1+1,"é".png')
    given = [bundle, '=1+1,"é".png', write_video(tmp_path / "a.mkv", STRANGE[:2]), "missing.png"]
    rows = list(csv.DictReader(command("predict", *given, "--csv").stdout.splitlines()))
    expected = list(map(json.loads, command("predict", *given, "--json").stdout.splitlines()))
    assert [float(row["ood_score"]) for row in rows] == [row["ood_score"] for row in expected]
    assert (rows[0]["path"], rows[0]["label"], rows[0]["class_index"]) == ('\'=1+1,"é".png', "'0", "0")
    assert [(row["frame"], row["time"]) for row in rows[:3]] == [("", ""), ("0", "0.0"), ("1", "0.04")]
    assert [bool(row["error"]) for row in rows] == [False, False, False, True]
    assert "either --csv or --json" in command("predict", *given, "--csv", "--json").stderr


def test_only_text_that_a_spreadsheet_would_change_gets_an_apostrophe():
    changed = ["=A1", "+a", "-a", "@a", " =a", "007", "1-2", "2E5", "MARCH1", "3 pm", "50%", "true", "#N/A", "'a"]
    kept = ["cat", "may", "2024/a.jpg", "./1.png", "/data/7.png", "M8 bolt", "n01440764"]
    assert next(csv.reader([csv_line(changed + kept)])) == [f"'{each}" for each in changed] + kept


def test_copies_of_files_frames_and_arrays_replace_nothing(bundle, tmp_path, write_folder, command):
    folders = [write_folder([each, NORMAL[0]]) for each in (STRANGE[0], STRANGE[0], STRANGE[1])]
    video = write_video(tmp_path / "clip.mkv", [NORMAL[0], STRANGE[2]])
    np.save(tmp_path / "pixels.npy", [NORMAL[0], STRANGE[3]])
    np.save(tmp_path / "floats.npy", normalised(STRANGE[:1]))
    (copies := tmp_path / "copies").mkdir()
    (copies / "0000.png").write_text("mine")
    words = ["predict", bundle, *folders, video, tmp_path / "pixels.npy", tmp_path / "floats.npy", "--json"]
    for _ in range(2):
        rows = map(json.loads, command(*words, "--copy-flagged", copies).stdout.splitlines())
        *made, floats = (Path(row["copy"]) for row in rows if row["is_ood"])
        assert len(list(copies.iterdir())) == 7
    assert [each.stem for each in made] == ["0000-2", "0000-3", "0000-4", "clip-000001", "pixels-000001"]
    np.testing.assert_array_equal([np.array(Image.open(each)) for each in made], STRANGE[[0, 0, 1, 2, 3]])
    np.testing.assert_array_equal(np.load(floats), normalised(STRANGE[:1]))
    assert (copies / "0000.png").read_text() == "mine"


@pytest.mark.parametrize(("place", "files"), [("flagged", 3), (".", 2)])
def test_copying_into_an_input_does_not_feed_on_itself(bundle, write_folder, command, place, files):
    folder = write_folder([NORMAL[0], STRANGE[0]])
    for _ in range(2):
        assert "1 of 2 images flagged" in command("predict", bundle, folder, "--copy-flagged", folder / place).stderr
        assert len(list(folder.rglob("*.png"))) == files
