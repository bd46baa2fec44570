"""Our own buffers, capture, checks and fallbacks, against a stand-in for the driver and TensorRT."""

import gc
import json
import subprocess
import sys

import networks
import numpy as np
import pytest
from networks import HALF, inputs, pictures
from places import HELPERS
from stand_in_gpu import ORIN_NX

import edgeood
from edgeood.runtime.tensorrt import cuda


@pytest.fixture
def built(stand_in, export, cnn):
    out = export(cnn, inputs(40), engine=True, outputs=["p_value", "trajectory"])
    stand_in.driver.counts.clear()
    return out


def test_a_run_is_one_transfer_each_way_and_then_one_launch(stand_in, built):
    detector, counts = edgeood.load(built), stand_in.driver.counts
    for _ in range(5):
        detector(inputs(1))
    assert (counts["upload"], counts["download"], counts["graph launch"]) == (5, 5, 4)
    assert counts["bytes of the last download"] == 9 * 256  # nine outputs of one row, and not of 32


def test_an_engine_that_cannot_be_captured_still_runs(stand_in, built):
    stand_in.can_be_captured = False
    detector = edgeood.load(built)
    for seed in range(4):
        expected = networks.run(built / "model.onnx", inputs(2, seed=seed))["logits"]
        np.testing.assert_allclose(detector(inputs(2, seed=seed)).logits, expected, atol=1e-5)
    assert stand_in.driver.counts["graph launch"] == 0


def test_a_dropped_detector_frees_all_that_it_took(stand_in, built):
    detector = edgeood.load(built)
    for size in (1, 1, 3, 3):
        detector(inputs(size))
    assert stand_in.driver.live
    del detector
    gc.collect()
    assert not stand_in.driver.live


def test_the_chosen_gpu_builds_and_runs(stand_in, built, command, tmp_path):
    stand_in.driver.gpus[1]["name"] = "Second"
    assert json.loads(command("build", built, "--gpu", 1, "--json").stdout)["gpu"] == "Second"
    assert stand_in.built_on[-1] == 1
    stand_in.driver.contexts.append(0)  # the caller's own
    detector = edgeood.load(built, gpu=1)
    detector(inputs(2))
    assert {gpu for gpu, _ in stand_in.driver.live.values()} == {1}
    assert stand_in.driver.contexts == [0]
    assert edgeood.bench(built, batch_sizes=[1], seconds=0, gpu=1)["gpu"] == "Second"
    np.save(tmp_path / "inputs.npy", inputs(2))
    assert "There is no GPU 2" in command("predict", built, tmp_path / "inputs.npy", "--gpu", 2).stderr


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("change", "module", "is_taken"),
    [
        ({}, "p3767-0001", True),
        ({}, None, True),  # inside a container
        ({}, "p3767-0003", False),  # an Orin Nano of as many cores and as much memory
        ({"memory": 16 << 30}, None, False),
        ({"MULTIPROCESSOR_COUNT": 4}, "p3767-0001", False),
    ],
)
def test_an_engine_of_another_orin_module_is_refused(
    stand_in, export, cnn, tmp_path, monkeypatch, change, module, is_taken
):
    tree = tmp_path / "compatible"
    monkeypatch.setattr(cuda, "DEVICE_TREE", tree)
    tree.write_text("nvidia,p3768-0000+p3767-0001\0nvidia,p3767-0001\0nvidia,tegra234\0")
    stand_in.driver.gpus[0] = ORIN_NX
    out = export(cnn, inputs(20), engine=True)
    tree.write_text(f"nvidia,p3768-0000+{module}\0nvidia,{module}\0nvidia,tegra234\0" if module else "")
    stand_in.driver.gpus[0] = ORIN_NX | change
    assert edgeood.load(out).runtime == ("tensorrt" if is_taken else "cpu")
    if not is_taken:
        with pytest.raises(edgeood.EdgeoodError, match=r"(?s)built with .* on Orin \(module p3767-0001.*edgeood build"):
            edgeood.load(out, "tensorrt")


def test_a_version_1_record_still_loads_and_on_a_jetson_warns(stand_in, export, cnn, caplog):
    stand_in.driver.gpus[0] = ORIN_NX
    path = export(cnn, inputs(20), engine=True) / "model.engine.json"
    record = json.loads(path.read_text()) | {"version": 1}
    del record["hardware"]
    path.write_text(json.dumps(record))
    assert edgeood.load(path.parent).runtime == "tensorrt"
    assert "which Jetson module" in caplog.text


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("stage", "reason", "machine"),
    [
        ("start_failure", "CUDA initialization failure with error: 35", {"version": 12_020}),
        (
            "build_failure",
            "Target GPU SM 70 is not supported",
            {"gpus": [ORIN_NX | {"MAJOR": 7, "MINOR": 0, "INTEGRATED": 0}]},
        ),
    ],
)
def test_a_tensorrt_that_cannot_work_here_is_passed_over(stand_in, cnn, tmp_path, caplog, stage, reason, machine):
    setattr(stand_in, stage, reason)
    vars(stand_in.driver).update(machine)
    assert edgeood.export(cnn, inputs(20), tmp_path)["runtime"] == "cpu"
    assert reason in caplog.text
    assert "make install-gpu CUDA=12" in caplog.text
    assert edgeood.bench(tmp_path, batch_sizes=[1], seconds=0)["runtime"] == "cpu"
    for demand in ({"runtime": "tensorrt"}, {"engine": True, "runtime": "cpu"}, {"gpu": 0}):
        with pytest.raises(edgeood.EdgeoodError, match=reason):
            edgeood.export(cnn, inputs(20), tmp_path, **demand)


def test_a_gpu_that_builds_but_cannot_run_is_refused_before_any_work(stand_in, tmp_path):
    stand_in.load_failure = "The engine cannot run on this GPU, which has compute capability 9.0."
    with pytest.raises(edgeood.EdgeoodError, match="compute capability 9"):
        edgeood.export(tmp_path / "never opened.onnx", inputs(20), tmp_path, engine=True)


def flag_bright_frames(frames, outputs):
    """As a sum that overflows float16 would."""
    is_bright = frames.mean(axis=(1, 2, 3))[:, None] > 180
    return outputs | {
        "ood_score": np.where(is_bright, 1e38, outputs["ood_score"]),
        "is_ood": outputs["is_ood"] | is_bright,
    }


def swallow_nan(_, outputs):
    return outputs | {"ood_score": np.minimum(outputs["ood_score"], 1e6)}


@pytest.mark.sweep
@pytest.mark.parametrize("described", [{"mean": [0], "std": [1 / 255]}, {}], ids=["by its options", "by its data"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (flag_bright_frames, "scores are off"),
        (lambda _, outputs: outputs | {"ood_score": outputs["ood_score"] * 0.9}, "scores are off"),
        (lambda _, outputs: outputs | {"is_ood": 0 * outputs["is_ood"]}, "verdicts differ"),
        (lambda _, outputs: outputs | {"logits": -outputs["logits"]}, "logits are off"),
        (swallow_nan, "does not flag a NaN"),
    ],
)
def test_build_refuses_an_engine_that_disagrees_with_its_graph(stand_in, export, save, described, damage, message):
    g = networks.Graph(["N", 3, 16, 16])
    g.Gemm(networks.cnn_embedding(g, g.Div(g.input, 128.0)), g.normal(24, 5, fan_in=24), name="scores")
    frames = pictures(40)[0]
    data = frames if described else frames.transpose(0, 3, 1, 2).astype(np.float32)
    out = export(save(g.model(scores=["N", 5])), data, **described)
    stand_in.damage = damage
    with pytest.raises(edgeood.EdgeoodError, match=f"The engine was not written: .*{message}"):
        edgeood.build(out)
    assert not (out / "model.engine").exists()


def test_an_export_checks_its_engine_on_real_images_too(stand_in, export, cnn):
    def flag_what_is_familiar(_, outputs):
        return outputs | {"ood_score": np.maximum(outputs["ood_score"], 1.5), "is_ood": 1 + 0 * outputs["is_ood"]}

    stand_in.damage = flag_what_is_familiar
    with pytest.raises(edgeood.EdgeoodError, match="scores are off"):
        export(cnn, pictures(100)[0], engine=True, **HALF)


def test_serving_an_engine_never_imports_onnxruntime(stand_in, export, cnn, photos):
    program = """
import sys, pytest, stand_in_gpu
from onnx.reference import ReferenceEvaluator
from edgeood.cli.main import cli

def load(model):
    graph = ReferenceEvaluator(model)
    return lambda inputs: dict(zip(graph.output_names, graph.run(None, {"image": inputs})))

stand_in_gpu.install(pytest.MonkeyPatch(), load)
cli(["predict", *sys.argv[1:]], standalone_mode=False)
sys.exit("onnxruntime" in sys.modules)
"""
    words = [sys.executable, "-c", program, export(cnn, photos, engine=True, **HALF), photos / "0"]
    done = subprocess.run(words, cwd=HELPERS, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "of 20 images flagged, on tensorrt" in done.stderr
