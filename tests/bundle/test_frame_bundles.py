import os
import subprocess

import classless
import numpy as np
import pytest
from networks import HALF, SIZE, Graph, cnn_embedding, outliers, pictures, run
from onnx import TensorProto
from PIL import Image
from places import ROOT
from videos import write_video

import edgeood

FRAME = (180, 240)
STEPS = {"crop": 0.8, "interpolation": "bicubic", **HALF}


def filmed(images):
    return np.array([Image.fromarray(each).resize(FRAME[::-1], Image.Resampling.NEAREST) for each in images])


NORMAL, FRESH = filmed(pictures(60)[0]), filmed([*pictures(6, seed=1)[0], *outliers(2) // 8])


@pytest.fixture(scope="module")
def plain(export, cnn):
    return export(cnn, NORMAL, **STEPS)


@pytest.fixture(scope="module")
def bgr(export, cnn, plain):
    return export(cnn, calibration=plain / "calibration.npz", input="uint8", frame=FRAME, frame_order="bgr")


def assert_scores_as(out, frames, expected):
    found = run(out / "model.onnx", np.ascontiguousarray(frames))
    np.testing.assert_allclose(found["ood_score"][:, 0], expected.ood_score, atol=1e-3)
    assert found["is_ood"][:, 0].tolist() == expected.is_ood.tolist()


def test_the_graph_takes_frames_as_they_come(command, cnn, plain, bgr, write_folder, tmp_path):
    words = ["--crop", 0.8, "--interpolation", "bicubic", "--mean", 0.5, "--std", 0.5, "--input", "uint8"]
    done = command("export", cnn, "--data", write_folder(NORMAL), *words, "--frame", *FRAME, "-o", tmp_path)
    assert "uint8 180x240 rgb" in done.stdout
    expected = edgeood.load(plain, "cpu")(FRESH)
    assert set(expected.is_ood) == {False, True}
    assert_scores_as(tmp_path, FRESH, expected)
    assert_scores_as(bgr, FRESH[..., ::-1], expected)


def test_python_still_takes_rgb_pictures_of_any_size_and_boxes(plain, bgr):
    one, other = edgeood.load(plain, "cpu"), edgeood.load(bgr, "cpu")
    for given, options in [(FRESH, {}), (pictures(3)[0], {}), (FRESH[-1], {"boxes": [[5, 5, 90, 70]]})]:
        found, expected = other(given, **options), one(given, **options)
        np.testing.assert_allclose(found.ood_score, expected.ood_score, atol=1e-4)
        assert found.reason == expected.reason


def test_an_update_keeps_the_frame(plain, bgr, tmp_path):
    dim = filmed(pictures(30, seed=2)[0]) // 2
    for name, out in (("plain", plain), ("bgr", bgr)):
        updated = edgeood.update(out, tmp_path / name, data=dim, reject=FRESH[:2])
    assert updated.frame == {"size": FRAME, "channels": "bgr"}
    assert_scores_as(tmp_path / "bgr", FRESH[..., ::-1], edgeood.load(tmp_path / "plain", "cpu")(FRESH))


def test_the_other_commands_take_it(bgr, tmp_path):
    assert edgeood.evaluate(bgr, NORMAL[:9], FRESH[-2:], report=tmp_path / "a.html").inside.also_in_calibration == 9
    assert edgeood.explain(bgr, FRESH[-2:], tmp_path / "b.html").flagged == 2
    assert edgeood.bench(bgr, batch_sizes=[1], seconds=0).results[0].runs
    edgeood.triton(bgr, tmp_path)
    assert "TYPE_UINT8 dims: [180, 240, 3]" in (tmp_path / "edgeood/config.pbtxt").read_text()
    edgeood.deepstream(bgr, tmp_path / "d")
    assert f"infer-dims=3;{SIZE};{SIZE}" in (tmp_path / "d/nvinfer.txt").read_text()


def test_an_engine_gets_whole_frames_and_the_cpu_any_other_picture(export, cnn, plain, stand_in, tmp_path, caplog):
    caplog.set_level("INFO", "edgeood")
    out = export(cnn, NORMAL, frame=FRAME, frame_order="bgr", engine=True, **STEPS)
    engine, expected = edgeood.load(out, "tensorrt"), edgeood.load(plain, "cpu")
    for given in (FRESH[0], FRESH, write_video(tmp_path / "a.mkv", FRESH)):
        np.testing.assert_allclose(engine(given).ood_score, expected(given).ood_score, atol=1e-3)
    assert "runs on cpu" not in caplog.text
    assert engine(FRESH[0, :100]).ood_score == pytest.approx(expected(FRESH[0, :100]).ood_score, abs=1e-4)
    assert "runs on cpu" in caplog.text


def takes_bytes():
    g = Graph(["N", SIZE, SIZE, 3], dtype=np.uint8)
    planes = g.Cast(g.Transpose(g.input, perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    g.linear(cnn_embedding(g, g.Div(planes, 255.0)), 24, 5, name="scores")
    return g.model(scores=["N", 5]), {}


def flat():
    g = Graph(["N", SIZE * SIZE])
    g.linear(g.Relu(g.linear(g.input, SIZE * SIZE, 32)), 32, 5, name="scores")
    return g.model(scores=["N", 5]), HALF


@pytest.mark.sweep
@pytest.mark.parametrize(
    "make", [takes_bytes, flat, lambda: (classless.as_ultralytics(classless.suppressing_detector()), {})]
)
def test_other_kinds_of_network(export, save, make):
    model, options = make()
    out = export(save(model), NORMAL, frame=FRAME, **options)
    edgeood.update(out, false_alarm_rate=0.1)
    assert_scores_as(out, FRESH[:1], edgeood.load(out, "cpu")(FRESH[:1]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frame": [1080]}, "a height and a width"),
        ({"frame": [10**5] * 2}, "at most"),
        ({"frame_order": "bgr"}, "Give that"),
    ],
)
def test_a_wrong_frame_is_refused(export, cnn, options, message):
    with pytest.raises(edgeood.EdgeoodError, match=message):
        export(cnn, NORMAL, **options, **HALF)


@pytest.mark.skipif(
    not os.environ.get("ONNXRUNTIME_ROOT"), reason="needs ONNX Runtime's C++ package in ONNXRUNTIME_ROOT"
)
def test_the_cpp_program_agrees_with_python(plain, bgr, tmp_path):
    source, root = ROOT / "export/cpp", os.environ["ONNXRUNTIME_ROOT"]
    subprocess.run(["cmake", "-S", source, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={root}"], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)

    def verdicts(out, frames):
        return subprocess.run([tmp_path / "verdicts", out / "model.onnx"], input=frames, capture_output=True)

    raw, expected = FRESH[..., ::-1].tobytes(), edgeood.load(plain, "cpu")(FRESH)
    words, scores, classes = zip(*map(bytes.split, verdicts(bgr, raw).stdout.splitlines()), strict=True)
    assert [each == b"unknown" for each in words] == expected.is_ood.tolist()
    assert list(map(int, classes)) == expected.class_index.tolist()
    np.testing.assert_allclose(list(map(float, scores)), expected.ood_score, atol=1e-3)
    assert b"cut short" in verdicts(bgr, raw[:-1]).stderr
    assert b"takes no frames" in verdicts(plain, raw).stderr
