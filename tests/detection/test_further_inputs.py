"""Models that take more than the image."""

import json

import classless
import networks
import numpy as np
import onnx
import pytest
from classless import RAW, SIDE, frames, planes
from networks import Graph
from onnx import TensorProto, helper
from PIL import Image

import edgeood

NORMAL = frames(60, size=(48, 80))
WIDE, TALL = NORMAL[0], frames(1, size=(64, 40))[0]


def taking(*further, is_image_first=False):
    """A detector that adds the sum of nothing to each further input, and gives it back as `got NAME`."""
    g = Graph(["N", 3, SIDE, SIDE])
    candidates = classless._candidates(g, "N")
    outputs = {"candidates": ["N", 320, 7]}
    for name, kind, shape in further:
        g.inputs.insert(len(g.inputs) * is_image_first, helper.make_tensor_value_info(name, kind, shape))
        width = int(np.prod([each for each in shape if each != "N"]))
        zeros = g.Mul(g.ReduceMean(candidates, axes=[1, 2], keepdims=0), 0.0)
        given = g.Reshape(g.Cast(name, to=TensorProto.FLOAT), [-1, width])
        g.Add(g.Unsqueeze(zeros, [1]), given, name=f"got {name}")
        outputs[f"got {name}"] = ["N", width]
    model = g.model(**outputs)
    for each in model.graph.output:
        each.type.tensor_type.elem_type = TensorProto.FLOAT
    return model


RT_DETR = [("orig_target_sizes", TensorProto.INT64, ["N", 2])]
PADDLE = [("im_shape", TensorProto.FLOAT, ["N", 2]), ("scale_factor", TensorProto.FLOAT, ["N", 2])]


@pytest.fixture(scope="module")
def out(export, save):
    return export(save(taking(*RT_DETR, *PADDLE)), NORMAL, **RAW)


def check_filled(detector):
    result = detector([WIDE, TALL])
    np.testing.assert_allclose(result["got orig_target_sizes"], [[80, 48], [40, 64]])
    np.testing.assert_allclose(result["got scale_factor"], [[32 / 48, 32 / 80], [32 / 64, 32 / 40]], rtol=1e-6)
    np.testing.assert_allclose(result["got im_shape"], [[32, 32]] * 2)


def test_the_usual_ones_are_filled_from_each_frame(out):
    detector = edgeood.load(out, "cpu")
    check_filled(detector)
    assert detector(TALL)["got orig_target_sizes"].tolist() == [40, 64]
    assert detector(planes(frames(1)))["got orig_target_sizes"].tolist() == [[SIDE, SIDE]]


def test_the_size_is_that_of_the_upright_picture_however_it_is_decoded(out, tmp_path):
    (exif := Image.Exif())[0x112] = 6
    Image.new("RGB", (2400, 1600)).save(tmp_path / "large.jpg", exif=exif)
    assert edgeood.load(out, "cpu")(tmp_path / "large.jpg")["got orig_target_sizes"].tolist() == [1600, 2400]


def test_they_stay_inputs_of_the_graph_through_an_update(out, tmp_path):
    edgeood.update(out, tmp_path, false_alarm_rate=0.1)
    session = networks.session(tmp_path / "model.onnx")
    feeds = {"image": planes(frames(2)), "orig_target_sizes": np.array([[7, 8], [9, 10]])}
    feeds |= dict.fromkeys(["im_shape", "scale_factor"], np.ones((2, 2), np.float32))
    assert session.run(["got orig_target_sizes", "is_ood"], feeds)[0].tolist() == [[7, 8], [9, 10]]
    check_filled(edgeood.load(tmp_path, "cpu"))


@pytest.mark.sweep
@pytest.mark.parametrize("options", [{"precision": "fp16"}, {"precision": "int8"}, {"frame": (48, 80)}], ids=str)
def test_they_survive_the_other_forms_of_a_graph(detector, save, options):
    check_filled(detector(save(taking(*RT_DETR, *PADDLE)), NORMAL, **RAW, **options))


def test_with_a_letterbox_the_sizes_still_lead_to_the_frames_pixels(detector, save):
    result = detector(save(taking(*RT_DETR, *PADDLE)), NORMAL, pad_after=True, **RAW)(TALL)
    found = [result[f"got {name}"].tolist() for name in ("orig_target_sizes", "im_shape", "scale_factor")]
    assert found == [[64, 64], [32, 20], [0.5, 0.5]]


def test_an_option_gives_the_rest(command, save, write_folder, tmp_path):
    further = [("sizes", TensorProto.INT32, [2]), ("limit", TensorProto.FLOAT, []), ("text", TensorProto.FLOAT, [2, 3])]
    model, folder = save(taking(*further, is_image_first=True)), write_folder(NORMAL)
    export = ["export", model, "--data", folder, "-o", tmp_path / "out", "--mean", 0, "--std", 1]
    assert "Give --feed sizes=VALUES" in command(*export).stderr
    np.save(tmp_path / "text.npy", np.arange(6).reshape(2, 3))
    feeds = ["--feed", "sizes=height, width", "--feed", "limit=0.5", "--feed", f"text={tmp_path / 'text.npy'}"]
    assert command(*export, *feeds).exit_code == 0
    result = edgeood.load(tmp_path / "out", "cpu")([WIDE, TALL])
    assert result["got sizes"].tolist() == [[48, 80], [64, 40]]
    assert (result["got limit"].tolist(), result["got text"][1].tolist()) == ([[0.5]] * 2, [0, 1, 2, 3, 4, 5])


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"other": 1}, "names other, but the model's inputs are"),
        ({"orig_target_sizes": [1, 2, 3]}, "takes 2 values for an image, and not 3"),
        ({"orig_target_sizes": "wide,high"}, "Cannot read the value of orig_target_sizes"),
        ({"orig_target_sizes": float("nan")}, "not finite"),
    ],
)
def test_a_wrong_value_is_refused(save, feed, message):
    with pytest.raises(edgeood.EdgeoodError, match=message):
        edgeood.inspect(save(taking(*RT_DETR)), feed=feed)


def test_two_images_are_refused(save):
    with pytest.raises(edgeood.EdgeoodError, match="must take one image"):
        edgeood.inspect(save(taking(("right", TensorProto.FLOAT, ["N", 3, SIDE, SIDE]))))


def test_our_engine_code_fills_them_on_a_stand_in_gpu(stand_in, export, save):
    out = export(save(taking(*RT_DETR, *PADDLE)), NORMAL, engine=True, **RAW)
    check_filled(edgeood.load(out, "tensorrt"))


def test_tensorrt_builds_them_and_triton_lists_them(out, tmp_path):
    edgeood.update(out, tmp_path / "copy", false_alarm_rate=0.1)
    edgeood.triton(out, tmp_path)
    assert (
        'name: "orig_target_sizes" data_type: TYPE_INT64 dims: [2]' in (tmp_path / "edgeood/config.pbtxt").read_text()
    )
    edgeood.build(tmp_path / "copy", max_batch=2)
    assert json.loads((tmp_path / "copy/model.engine.json").read_text())["max_batch"] == 2


def test_deepstreams_graph_takes_the_image_alone_and_gives_boxes_at_the_networks_size(out, tmp_path):
    edgeood.deepstream(out, tmp_path / "new")
    assert len(onnx.load(tmp_path / "new/model.onnx").graph.input) == 1
    found = networks.run(tmp_path / "new/model.onnx", 255 * planes(frames(2)))
    assert found["got orig_target_sizes"].tolist() == [[SIDE, SIDE]] * 2
