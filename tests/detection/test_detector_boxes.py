"""A detector's boxes and its verdict from one inference: in our results, and in a stand-in for Ultralytics."""

import json
from types import SimpleNamespace

import classless
import networks
import numpy as np
import onnx
import pytest
from classless import SIDE, frames, planes
from networks import Graph, cnn_embedding

import edgeood
from edgeood.data.preprocessing import Letterbox, Preprocessing

NORMAL = frames(60, size=(48, 96))  # a third of its size in the input, with bars of 8 above and below
FRAME = NORMAL[0]


def stating(model, task="detect", **more):
    model = classless.as_ultralytics(model, task)
    onnx.helper.set_model_props(model, {each.key: each.value for each in model.metadata_props} | more)
    return model


def giving(*tables, batch=1):
    """A network whose outputs are these, whatever it sees."""
    g = Graph([batch, 3, SIDE, SIDE])
    nothing = g.Mul(g.ReduceMean(g.conv(classless.cnn_body(g, g.input), 24, 4), axes=[1, 2, 3]), 0.0)
    for index, table in enumerate(tables):
        g.Add(g.Reshape(nothing, [-1, *[1] * np.ndim(table)]), np.array([table], float), name=f"output{index}")
    return g.model(**{f"output{index}": [batch, *np.shape(table)] for index, table in enumerate(tables)})


# Centre, size, and three classes' scores.
CANDIDATES = np.array(
    [
        [10, 14, 8, 4, 0.1, 0.6, 0.0],
        [10, 14, 8, 4.4, 0.0, 0.9, 0.2],  # suppresses the first
        [10, 14, 8, 4, 0.5, 0.0, 0.0],  # another class
        [30, 22, 8, 8, 0.0, 0.0, 0.3],  # overhangs the picture
        [20, 16, 4, 4, 0.2, 0.1, 0.0],
    ]
)
EXPECTED = [[18, 11.4, 42, 24.6], [18, 12, 42, 24], [78, 30, 96, 48]]


@pytest.fixture(scope="module")
def out(export, save):
    return export(save(stating(giving(CANDIDATES.T))), NORMAL)


def test_boxes_are_suppressed_by_class_and_come_in_the_frames_pixels(out):
    result = edgeood.load(out, "cpu")(FRAME)
    np.testing.assert_allclose(result.boxes.xyxy, EXPECTED, atol=1e-4)
    np.testing.assert_allclose(result.boxes.confidence, [0.9, 0.5, 0.3], atol=1e-6)
    assert (result.boxes.label, result.boxes.class_index.tolist()) == (["b", "a", "c"], [1, 0, 2])
    assert result.find_boxes(confidence=0.15, iou=0.95).label == ["b", "b", "a", "c", "a"]


def test_each_picture_of_a_batch_has_its_own_size_and_an_unreadable_one_no_boxes(out):
    results = edgeood.load(out, "cpu")([FRAME, FRAME.repeat(2, 0).repeat(2, 1), b"no picture"])
    np.testing.assert_allclose(results.boxes[1].xyxy, 2 * np.array(EXPECTED), atol=1e-3)
    assert [len(each.boxes) for each in results] == [3, 3, 0]


def test_predict_and_explain_show_them(out, command, write_folder, tmp_path):
    folder = write_folder([FRAME])
    (first, *_) = json.loads(command("predict", out, folder, "--json").stdout)["boxes"]
    assert (first["label"], first["xyxy"]) == ("b", pytest.approx(EXPECTED[0], abs=1e-4))
    edgeood.explain(out, folder, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "Found: b 90%, a 50%, c 30%" in page
    assert "inset: 37.5% 56.2% 50.0% 18.8%" in page


def test_a_file_that_does_not_state_its_layout_has_no_boxes(detector, save):
    assert detector(save(giving(CANDIDATES.T)), NORMAL, **classless.RAW)(FRAME).boxes is None


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("task", "metadata", "tables", "expected"),
    [
        ("detect", {"end2end": "True"}, [[[6, 12, 14, 16, 0.8, 2], [6, 12, 14, 16, 0.1, 1]]], [[18, 12, 42, 24]]),
        ("detect", {"head": "RTDETRDecoder"}, [[[0.5, 0.25, 0.5, 0.5, 0.8, 2]] * 2], [[24, 0, 72, 24]] * 2),
        ("detect", {"head": "RTDETRDecoder"}, [[[0.5, 0.25, 0.5, 0.5, 0, 0.1, 0.8]] * 2], [[24, 0, 72, 24]] * 2),
        ("pose", {}, [np.transpose([[10, 14, 8, 4, 0, 0, 0.8, 9, 9, 1]] * 2)], [[18, 12, 42, 24]]),
        ("obb", {}, [np.transpose([[10, 14, 8, 4, 0, 0, 0.8, np.pi / 2]] * 2)], [[24, 6, 36, 30]]),
        (  # the second's mask is empty
            "segment",
            {},
            [np.transpose([[10, 14, 8, 4, 0, 0, 0.8, 1], [20, 14, 8, 4, 0, 0, 0.9, -1]]), np.ones((1, 8, 8))],
            [[18, 12, 42, 24]],
        ),
    ],
)
def test_the_other_layouts_are_read(detector, save, task, metadata, tables, expected):
    found = detector(save(stating(giving(*tables), task, **metadata)), NORMAL)(FRAME).boxes
    np.testing.assert_allclose(found.xyxy, expected, atol=1e-3)
    assert set(found.label) == {"c"}


def test_suppression_keeps_what_torchvisions_does():
    ops, torch = pytest.importorskip("torchvision.ops"), pytest.importorskip("torch")
    from edgeood.detection.suppression import kept_upright

    random = np.random.default_rng(0)
    starts, classes = random.uniform(0, 30, (400, 2)), random.integers(3, size=400)
    corners = np.hstack([starts, starts + random.uniform(15, 25, (400, 2))])
    expected = ops.batched_nms(torch.tensor(corners), -torch.arange(400.0).double(), torch.tensor(classes), 0.5)
    assert kept_upright(corners, classes, 0.5, 300).tolist() == expected.tolist()


@pytest.mark.parametrize("size", [(1080, 1920), (720, 1280), (480, 640), (333, 500), (97, 130), (700, 31), (2, 2)])
def test_the_letterbox_is_opencvs_level_for_level(size):
    cv2 = pytest.importorskip("cv2")
    picture = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    inner = [round(side * 640 / max(size)) for side in size]
    before = [(640 - side) // 2 for side in inner]
    bars = [(start, 640 - side - start) for start, side in zip(before, inner, strict=True)]
    expected = np.pad(cv2.resize(picture, inner[::-1]), [*bars, (0, 0)], constant_values=114)
    how = {"letterbox": Letterbox(), "resizer": "opencv"}
    steps = Preprocessing((640, 640), (640, 640), False, (0,) * 3, (1,) * 3, "opencv", **how)
    np.testing.assert_array_equal(steps.pixels(picture), expected)
    np.testing.assert_array_equal(steps.pixels(picture[..., ::-1]), expected[..., ::-1])


@pytest.mark.parametrize("batch", [1, "batch"])
def test_the_batch_is_free_and_has_no_name_that_ultralytics_would_take_for_a_free_size(export, save, batch):
    out = export(save(stating(giving(CANDIDATES.T, batch=batch))), NORMAL)
    for _ in range(2):
        session = networks.session(out / "model.onnx")
        assert (session.get_outputs()[0].name, session.get_outputs()[0].shape[0]) == ("output0", None)
        assert networks.run(session, planes(frames(3)))["is_ood"].shape == (3, 1)
        edgeood.update(out, false_alarm_rate=0.1)


def test_a_classifiers_probabilities_stay_its_first_output(export, save):
    g = Graph([1, 3, SIDE, SIDE])
    g.Softmax(g.linear(cnn_embedding(g), 24, 3), name="output0")
    out = export(save(stating(g.model(output0=[1, 3]), "classify")), frames(60))
    for _ in range(2):
        (name, first), *_ = networks.run(out / "model.onnx", planes(frames(2))).items()
        assert (name, first.sum(axis=1)) == ("output0", pytest.approx(1))
        edgeood.update(out, false_alarm_rate=0.1)
    assert edgeood.load(out, "cpu")(frames(1)[0]).label == "abc"[first[0].argmax()]


def stand_in_for_yolo(path):
    """Its predictor's order of callbacks, around a module that runs the graph."""
    torch, callbacks = pytest.importorskip("torch"), {}

    class Network(torch.nn.Module):
        session, runs = networks.session(path), 0

        def forward(self, batch):
            self.runs += 1
            return list(map(torch.as_tensor, networks.run(self.session, batch.numpy()).values()))

    predictor = SimpleNamespace(model=Network())

    def predict(batch):
        callbacks["on_predict_start"](predictor)
        predictor.results = [SimpleNamespace() for _ in predictor.model(torch.as_tensor(batch))[0]]
        callbacks["on_predict_batch_end"](predictor)
        return predictor.results

    return SimpleNamespace(add_callback=callbacks.__setitem__, predict=predict, predictor=predictor)


def test_one_line_adds_the_verdict_to_ultralytics_results_with_no_second_inference(export, save):
    out = export(save(stating(giving(CANDIDATES.T))), frames(60))
    model, monitor = edgeood.with_verdicts(stand_in_for_yolo(out / "model.onnx")), edgeood.Monitor(edgeood.load(out))
    shown = np.concatenate([frames(1), np.zeros((3, SIDE, SIDE, 3), np.uint8)])
    verdicts = [each.verdict for part in (shown[:2], shown[2:]) for each in model.predict(planes(part))]
    assert [each.is_ood for each in verdicts] == [False, True, True, True]
    assert [event.event for each in verdicts for event in monitor.update(each)] == ["start"]
    assert model.predictor.model.runs == 2


def test_a_graph_with_no_detector_is_refused_there(save):
    with pytest.raises(edgeood.EdgeoodError, match="holds no detector"):
        edgeood.with_verdicts(stand_in_for_yolo(save(giving(CANDIDATES.T)))).predict(planes(frames(1)))
