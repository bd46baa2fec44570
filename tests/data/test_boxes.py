import json

import numpy as np
import pytest
from networks import HALF, inputs, outliers, pictures
from PIL import Image

import edgeood
from edgeood.data.datasets.opening import Sampled, open_data
from edgeood.runtime.detector import Detector

BOXES = [[3, 2, 19, 18], [30, 5, 46, 21], [50, 20, 66, 36]]


def frame_of(objects):
    frame = np.zeros((40, 70, 3), np.uint8)
    for (x1, y1, x2, y2), each in zip(BOXES, objects, strict=True):
        frame[y1:y2, x1:x2] = each
    return frame


OBJECTS = np.array([*pictures(2, seed=5)[0], outliers(1)[0]])
FRAME = frame_of(OBJECTS)
LABELS = "".join(
    f"{{}} {(x1 + x2) / 140:.6f} {(y1 + y2) / 80:.6f} {(x2 - x1) / 70:.6f} {(y2 - y1) / 40:.6f}\n"
    for x1, y1, x2, y2 in BOXES
)


def write_set(root, images="images", labels="labels", count=10, seed=0, ids=None):
    objects, classes = pictures(3 * count, seed=seed)
    for folder in (images, labels):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for number, (three, own) in enumerate(zip(np.split(objects, count), np.split(classes, count), strict=True)):
        Image.fromarray(frame_of(three)).save(root / images / f"a.{number:02}.png")
        (root / labels / f"a.{number:02}.txt").write_text(LABELS.format(*(ids or own)))
    return objects


@pytest.fixture(scope="module")
def loaded(bundle):
    return edgeood.load(bundle, "cpu")


def test_boxes_score_as_their_crops_do(loaded, tmp_path):
    Image.fromarray(FRAME).save(tmp_path / "a.png")
    expected = loaded(OBJECTS).ood_score
    for frame, boxes in [
        (FRAME, BOXES),
        (Image.fromarray(FRAME), np.array(BOXES, np.float32) + 0.3),
        (tmp_path / "a.png", list(np.array(BOXES))),
    ]:
        np.testing.assert_allclose(loaded(frame, boxes=boxes).ood_score, expected, atol=1e-4)
    assert loaded(FRAME, boxes=BOXES[1]).label == ["1"]


def test_boxes_may_be_tensors(loaded):
    boxes = pytest.importorskip("torch").tensor(BOXES).bfloat16().requires_grad_()
    assert loaded(FRAME, boxes=boxes).is_ood.tolist() == loaded(OBJECTS).is_ood.tolist()


def test_boxes_go_in_one_batch(loaded, monkeypatch):
    sizes, run = [], Detector._run
    monkeypatch.setattr(Detector, "_run", lambda self, rows, *more: sizes.append(len(rows)) or run(self, rows, *more))
    loaded(FRAME, boxes=BOXES * 10)
    assert sizes == [30]
    assert list(loaded(FRAME, boxes=[*BOXES * 50, [0] * 4]).errors) == [150]


@pytest.mark.parametrize("nothing", [[], np.zeros((0, 4)), np.zeros((0, 6))])
def test_no_boxes_give_an_empty_result(loaded, nothing):
    assert loaded(FRAME, boxes=nothing).logits.shape == (0, 5)


def test_a_box_is_clipped_and_one_with_no_area_is_flagged(loaded):
    useless = [[80, 0, 90, 9], [5, 5, 5, 9], [19, 18, 3, 2], [0, 0, np.nan, 9], [0.1, 0.2, 0.8, 0.9]]
    result = loaded(FRAME, boxes=[*useless, [50, -7, 1e30, 36]])
    assert (list(result.errors), result.reason[:5]) == ([0, 1, 2, 3, 4], ["unreadable or not finite"] * 5)
    assert result.ood_score[5] == pytest.approx(loaded(FRAME[:36, 50:]).ood_score, rel=1e-4)


@pytest.mark.parametrize(
    ("frame", "boxes", "message"),
    [
        (FRAME, np.zeros((2, 6)), r"boxes\[:, :4\]"),
        (FRAME, [[1, 2, 3, 4], [1]], "Cannot read the boxes"),
        ([FRAME, FRAME], BOXES, "one picture"),
        (inputs(1), BOXES, "one picture"),
    ],
)
def test_a_mistake_about_boxes_is_named(loaded, frame, boxes, message):
    with pytest.raises(edgeood.EdgeoodError, match=message):
        loaded(frame, boxes=boxes)


@pytest.mark.sweep
@pytest.mark.parametrize("layout", [("images", "labels"), ("both", "both"), ("images/a/b", "labels/a/b")])
def test_label_files_calibrate_as_the_crops_themselves_do(detector, cnn, tmp_path, layout):
    objects = write_set(tmp_path, *layout, ids=[80, 80, 80])
    found, expected = detector(cnn, tmp_path, boxes=True, **HALF), detector(cnn, objects, **HALF)
    assert found.description.images == 30
    assert found.threshold == pytest.approx(expected.threshold, rel=1e-4)


def test_a_large_turned_jpeg_gives_the_same_crops_both_ways(loaded, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(FRAME)).resize((640, 1120)).save(tmp_path / "a.jpg", exif=exif)
    (tmp_path / "a.txt").write_text(LABELS.format(0, 0, 0))
    ((_, labelled),) = loaded.batches(open_data(Sampled(tmp_path, boxes=True)))
    np.testing.assert_array_equal(labelled.logits, loaded(tmp_path / "a.jpg", boxes=16 * np.array(BOXES)).logits)
    assert labelled.label[:2] == ["0", "1"]


@pytest.mark.parametrize("layout", ["{kind}/{part}", "{part}/{kind}"])
def test_the_threshold_comes_from_the_validation_part(detector, cnn, tmp_path, layout):
    for seed, part in enumerate(["train", "val"]):
        write_set(tmp_path, *(layout.format(kind=kind, part=part) for kind in ("images", "labels")), 8, seed)
    found = detector(cnn, tmp_path, boxes=True, labels="true", **HALF).description
    assert found.threshold_from == "unseen images"
    assert found.false_alarm_range[1] > 0.14  # the highest of 24 boxes; the second of all 48 would give 0.11
    assert found.labels.startswith("true")


@pytest.mark.parametrize(
    "line",
    ["0 35 20 16 16", "cat .5 .5 .2 .2", "0 0,5 0,5 0,2 0,2", "0 10 10 90 10 90 90", ".5 .5 .2 .2 1", "0 nan 0 0 0"],
)
def test_a_line_that_is_no_box_is_named(tmp_path, line):
    write_set(tmp_path, count=1)
    (tmp_path / "labels" / "a.00.txt").write_text(f"\ufeff0 .5 .5 .2 .2 0.93\r\n\r\n{line}\r\n")
    with pytest.raises(edgeood.EdgeoodError, match=r"Line 3 of .*a\.00\.txt"):
        open_data(Sampled(tmp_path, boxes=True))


def test_the_commands_take_boxes(cnn, bundle, photos, tmp_path, command):
    write_set(tmp_path)
    (tmp_path / "labels" / "a.00.txt").unlink()
    (tmp_path / "labels" / "a.01.txt").write_text("0 .5 .5 0 .2\n")
    done = command("evaluate", bundle, "--in", tmp_path, "--ood", photos / "0", "--boxes", "--json")
    result = json.loads(done.stdout)
    assert (result["in"]["images"], result["in"]["unreadable"], result["ood"][0]["images"]) == (24, 1, 20)
    assert all(each in done.stderr for each in ("for 1 of 10 files", "a.01.png box 1", "scored whole"))
    model = [cnn, "--mean", 0.5, "--std", 0.5, "--boxes", "--data"]
    assert (
        "--boxes" in command("compare", *model, tmp_path, "--in", tmp_path, "--ood", photos, "--methods", "msp").stdout
    )
    assert "No label file for" in command("calibrate", *model, photos, "-o", tmp_path / "saved").stderr
