import json
from dataclasses import replace

import networks
import pytest
from google.protobuf import text_format
from networks import HALF, pictures
from tritonclient.grpc import model_config_pb2

import edgeood
from edgeood.runtime.tensorrt.record import EngineRecord

ODD_NAME = 'frame" } backend: "python" \\ é\n'
RTX = "tensorrt_rtx 1.7.1.116"


@pytest.fixture(autouse=True)
def _outside_any_container(monkeypatch):
    for name in ("TRITON_SERVER_VERSION", "TRT_VERSION"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def enter_container(monkeypatch):
    def enter(tensorrt):
        monkeypatch.setenv("TRITON_SERVER_VERSION", "2.50.0")
        monkeypatch.setenv("TRT_VERSION", tensorrt)

    return enter


@pytest.fixture(scope="module")
def built_with(export, save):
    """A bundle with an engine, whose record is rewritten to name a TensorRT that need not be installed."""
    g = networks.Graph(["N", 3, 16, 16], name=ODD_NAME)
    g.Gemm(networks.cnn_embedding(g), g.normal(24, 5, fan_in=24), name="scores")
    out = export(save(g.model(scores=["N", 5])), pictures(20)[0], input="uint8", **HALF)
    edgeood.build(out, max_batch=8)

    def relabel(tensorrt, gpu="NVIDIA L4"):
        replace(EngineRecord.load(out / "model.onnx"), tensorrt=tensorrt, gpu=gpu).save(out)
        return out

    return relabel


def configuration(folder):
    return text_format.Parse((folder / "config.pbtxt").read_text("utf-8"), model_config_pb2.ModelConfig())


def signature(tensors):
    return [(each.name, model_config_pb2.DataType.Name(each.data_type), list(each.dims)) for each in tensors]


def gpu_providers(found):
    return {
        each.name: dict(each.parameters) for each in found.optimization.execution_accelerators.gpu_execution_accelerator
    }


def test_the_graph_is_served_without_tf32(bundle, tmp_path, command):
    assert command("triton", bundle, "-o", tmp_path, "--name", "parts").exit_code == 0
    found = configuration(tmp_path / "parts")
    assert (found.name, found.platform, found.max_batch_size) == ("parts", "onnxruntime_onnx", 32)
    assert found.HasField("dynamic_batching")
    assert gpu_providers(found) == {"cuda": {"use_tf32": "0"}}
    assert not found.instance_group
    assert signature(found.input) == [("image", "TYPE_FP32", [3, 16, 16])]
    assert signature(found.output) == [
        ("logits", "TYPE_FP32", [5]),
        ("ood_score", "TYPE_FP32", [1]),
        ("is_ood", "TYPE_BOOL", [1]),
        ("reason", "TYPE_INT32", [1]),
        ("cause", "TYPE_INT32", [1]),
        ("doubt", "TYPE_FP32", [1]),
        ("is_accepted", "TYPE_BOOL", [1]),
    ]
    assert (tmp_path / "parts" / found.output[0].label_filename).read_text().split() == list("01234")
    assert networks.run(tmp_path / "parts/1/model.onnx", networks.inputs(2))["is_ood"].shape == (2, 1)


def test_int8_for_the_cpu_stays_on_the_cpu(export, cnn, photos, tmp_path, command):
    out = export(cnn, photos, precision="int8", target="cpu", **HALF)
    assert "--target tensorrt" in command("triton", out, "-o", tmp_path, "--backend", "tensorrt").stderr
    assert "on the CPU" in command("triton", out, "-o", tmp_path).stdout
    found = configuration(tmp_path / "edgeood")
    assert [group.kind for group in found.instance_group] == [model_config_pb2.ModelInstanceGroup.KIND_CPU]
    assert not gpu_providers(found)


def test_the_engine_is_served_and_names_stay_text(built_with, tmp_path, command):
    out = built_with("tensorrt 10.3.0", gpu='L4\nbackend: "python" #')
    command("triton", out, "-o", tmp_path)
    found = configuration(tmp_path / "edgeood")
    assert (found.platform, found.backend, found.max_batch_size) == ("tensorrt_plan", "", 8)
    assert not gpu_providers(found)
    assert signature(found.input) == [(ODD_NAME, "TYPE_UINT8", [16, 16, 3])]
    assert signature(found.output)[2] == ("is_ood", "TYPE_INT32", [1])
    assert (tmp_path / "edgeood/1/model.plan").read_bytes() == (out / "model.engine").read_bytes()


def test_outside_tritons_container_the_version_needed_is_stated(built_with, tmp_path, command, monkeypatch):
    monkeypatch.setenv("TRT_VERSION", "10.8.0.43")  # as in NVIDIA's PyTorch container, which is not the server
    printed = command("triton", built_with("tensorrt 10.3.0"), "-o", tmp_path).stdout
    for text in (printed, (tmp_path / "edgeood/config.pbtxt").read_text()):
        assert "must have TensorRT 10.3.0, and this GPU: NVIDIA L4" in text


@pytest.mark.parametrize(
    ("built", "served"),
    [("10.4.0", "10.4.0.26"), ("10.8.0.43", "10.8.0.43"), ("8.6.1.post1", "8.6.1.6+cuda12.0.1.011")],
)
def test_the_containers_own_tensorrt_is_accepted(built_with, enter_container, tmp_path, command, built, served):
    enter_container(served)
    found = json.loads(command("triton", built_with(f"tensorrt {built}"), "-o", tmp_path, "--json").stdout)
    assert (found["backend"], found["tensorrt"], found["container_tensorrt"]) == ("tensorrt", built, served)


@pytest.mark.parametrize(
    ("built", "served", "reason"),
    [
        (RTX, None, "TensorRT-RTX 1.7.1.116"),
        ("tensorrt 10.1.0", "10.10.0.31", "container's TensorRT 10.10.0.31"),
        ("tensorrt 10.13.2.6", "10.13.3.9", "container's TensorRT 10.13.3.9"),
        ("tensorrt 10.8.0.42", "10.8.0.43", "container's TensorRT 10.8.0.43"),
    ],
)
def test_an_engine_that_would_not_load_is_refused_or_passed_over(
    built_with, enter_container, tmp_path, command, built, served, reason
):
    out = built_with(built)
    if served:
        enter_container(served)
    refused = command("triton", out, "-o", tmp_path, "--backend", "tensorrt")
    assert (refused.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert reason in refused.stderr

    assert reason in command("triton", out, "-o", tmp_path).stderr
    found = configuration(tmp_path / "edgeood")
    assert (found.platform, found.max_batch_size) == ("onnxruntime_onnx", 32)
    assert signature(found.output)[2] == ("is_ood", "TYPE_BOOL", [1])
    assert [path.name for path in (tmp_path / "edgeood/1").iterdir()] == ["model.onnx"]


def test_asking_for_the_graph_ignores_the_engine(built_with, tmp_path, command):
    assert not command("triton", built_with(RTX), "-o", tmp_path, "--backend", "onnxruntime").stderr
    assert configuration(tmp_path / "edgeood").platform == "onnxruntime_onnx"


@pytest.mark.parametrize(("batch", "message"), [(0, "at least 1"), (9, "limit of 8")])
def test_the_batch_must_fit_the_engine(built_with, tmp_path, command, batch, message):
    assert message in command("triton", built_with("tensorrt 10.3.0"), "-o", tmp_path, "--max-batch", batch).stderr


@pytest.mark.parametrize(("words", "message"), [(["--name", "../up"], "cannot name"), ([], "not empty")])
def test_nothing_is_written_elsewhere_or_replaced(bundle, tmp_path, command, words, message):
    command("triton", bundle, "-o", tmp_path)
    assert message in command("triton", bundle, "-o", tmp_path, *words).stderr
