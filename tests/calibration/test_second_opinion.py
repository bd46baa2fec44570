"""A second network in the same graph."""

import subprocess
import sys

import classless
import networks
import numpy as np
import onnx
import pytest
from networks import HALF, Graph, normalised, pictures
from PIL import Image

import edgeood

SIDE = 8
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def backbone(seed=3):
    """It sees where things are, which the first network's pooled features hardly do."""
    g = Graph(["N", 3, SIDE, SIDE], seed=seed)
    g.Flatten(g.Relu(g.conv(g.Relu(g.conv(g.input, 3, 8, stride=2)), 8, 8, stride=2)), name="vector")
    return g.model(vector=["N", 32])


@pytest.fixture(scope="module")
def second(save):
    return save(backbone())


@pytest.fixture(scope="module")
def both(export, cnn, second):
    return export(cnn, pictures(500), second_opinion=second, unseen=True, **HALF)


def upside_down(count, seed):
    return pictures(count, seed=seed)[0][:, ::-1]


@pytest.mark.parametrize("order", ["rgb", "bgr"])
def test_it_sees_the_picture_as_it_would_alone(export, cnn, second, order):
    frames = pictures(3, seed=1)[0]
    out = export(cnn, pictures(30)[0], second_opinion=second, channel_order=order, **HALF)
    batch = normalised(frames[..., ::-1] if order == "bgr" else frames)
    (found,) = networks.tensors(out / "model.onnx", batch, ["edgeood/second_opinion"])
    planes = [
        [
            Image.fromarray(each).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
            for each in np.float32(frame).transpose(2, 0, 1)
        ]
        for frame in frames
    ]
    expected = networks.run(second, np.float32((np.array(planes) / 255 - MEAN[:, None, None]) / STD[:, None, None]))
    np.testing.assert_allclose(found[:, :32], expected["vector"], atol=1e-3)


def test_it_catches_what_the_network_alone_misses_and_keeps_both_rates(both, export, cnn):
    alone, detector = edgeood.load(export(cnn, pictures(500), unseen=True, **HALF)), edgeood.load(both)
    new, fresh = upside_down(300, 1), detector(pictures(2000, seed=2)[0])
    assert np.mean(~detector(new).is_ood) < 0.5 * np.mean(~alone(new).is_ood)
    assert (fresh.is_ood.mean(), np.mean(~fresh.is_accepted)) == pytest.approx((0.05, 0.1), abs=0.035)
    assert list(fresh.outputs) == ["logits", "ood_score", "is_ood", "reason", "cause", "doubt", "is_accepted"]


def test_the_export_prints_its_cost(cnn, second, photos, command, tmp_path):
    words = ["--data", photos, "--mean", 0.5, "--std", 0.5, "--second-opinion", second, "-o", tmp_path]
    assert "network.onnx at 8x8, which adds" in command("export", cnn, *words).stdout


def test_an_update_needs_neither_torch_nor_the_backbone(both, write_folder, tmp_path):
    program = "import sys, edgeood; edgeood.update(*sys.argv[1:3], data=sys.argv[3], reject=sys.argv[4]); "
    site, examples = pictures(40, seed=1)[0] // 2, pictures(10, seed=3)[0][:, :, ::-1]
    arguments = [both, tmp_path, write_folder(site), write_folder(examples)]
    subprocess.run([sys.executable, "-c", program + "assert 'torch' not in sys.modules", *arguments], check=True)
    detector = edgeood.load(tmp_path)
    assert detector(pictures(200, seed=2)[0] // 2).is_ood.mean() < 0.15
    assert detector(examples).is_ood.all()
    assert edgeood.update(tmp_path, data=site, replace=True).second_opinion["size"] == (SIDE, SIDE)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "options",
    [
        {"precision": "fp16"},
        {"precision": "int8"},
        {"precision": "int8", "engine": True},
        {"engine": True, "frame": (16, 16)},
    ],
    ids=str,
)
def test_every_precision_frames_and_engines(export, cnn, second, options):
    out = export(cnn, pictures(300), second_opinion=second, unseen=True, **options, **HALF)
    edgeood.update(out, false_alarm_rate=0.04)
    detector = edgeood.load(out, "cpu")
    assert detector(pictures(500, seed=2)[0]).is_ood.mean() < 0.09
    assert detector(upside_down(100, 1)).is_ood.mean() > 0.8
    kinds = {
        each.data_type for each in onnx.load(out / "model.onnx").graph.initializer if "second_opinion" in each.name
    }
    assert {"fp16": onnx.TensorProto.FLOAT16, "int8": onnx.TensorProto.INT8}.get(options.get("precision"), 1) in kinds


def test_a_saved_calibration_wants_the_same_one(both, export, cnn, second, save):
    saved, fresh = {"calibration": both / "calibration.npz"}, pictures(20, seed=1)[0]
    again = export(cnn, second_opinion=second, **saved)
    np.testing.assert_allclose(edgeood.load(again)(fresh).doubt, edgeood.load(both)(fresh).doubt, atol=1e-4)
    for other in (None, save(backbone(seed=4))):
        with pytest.raises(edgeood.EdgeoodError, match=r"was made with --second-opinion network\.onnx"):
            export(cnn, second_opinion=other, **saved)


@pytest.mark.sweep
@pytest.mark.parametrize("model", [classless.detector, classless.suppressing_detector])
def test_a_detector_takes_one_too(export, save, second, model, tmp_path):
    out = export(save(model()), classless.frames(100), second_opinion=second, **classless.RAW)
    edgeood.update(out, reject=classless.frames(5, seed=4)[:, ::-1])
    result = edgeood.load(out)(classless.frames(200, seed=1))
    assert (result.is_ood.mean() < 0.12, list(result.outputs)[1:]) == (True, ["ood_score", "is_ood", "reason", "cause"])
    edgeood.explain(out, classless.frames(2), tmp_path / "why.html")
    assert "the second opinion finds nothing like it" in (tmp_path / "why.html").read_text()


def test_an_input_that_is_no_picture_can_have_none(export, save, second):
    g = Graph(["N", 8])
    g.Gemm(g.Relu(g.linear(g.input, 8, 16)), g.normal(16, 3, fan_in=16), name="scores")
    with pytest.raises(edgeood.EdgeoodError, match="looks at pictures"):
        export(
            save(g.model(scores=["N", 3])), np.float32(np.random.default_rng(0).random((30, 8))), second_opinion=second
        )
