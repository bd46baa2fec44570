"""Real engines. TensorRT-RTX builds them with no GPU present; running them takes one."""

import json
import platform
import shutil

import networks
import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
from networks import HALF, inputs

import edgeood
from edgeood.graph.normalise.opset import expand_layer_norms
from edgeood.runtime.tensorrt import cuda
from edgeood.runtime.tensorrt import library as tensorrt_library
from edgeood.runtime.tensorrt.builder import build_engine
from edgeood.runtime.tensorrt.record import EngineRecord
from edgeood.scores import METHODS

without_a_gpu = pytest.mark.skipif(cuda.has_driver(), reason="this machine has a GPU")


@pytest.fixture(scope="module")
def built(export, cnn, photos):
    return export(cnn, photos, engine=True, outputs=["p_value", "trajectory"], **HALF)


def assert_built(out):
    record = json.loads((out / "model.engine.json").read_text())
    assert record["tensorrt"].split()[1] == tensorrt_library.tensorrt().__version__
    assert b"ood_score" in (out / "model.engine").read_bytes()  # a plan lists its tensors by name


@pytest.mark.sweep
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("family", ["cnn", "vit"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_builds(export, request, method, family, precision):
    assert_built(export(request.getfixturevalue(family), inputs(40), method=method, precision=precision, engine=True))


@pytest.mark.sweep
@pytest.mark.parametrize(
    "options",
    [
        {"input": "uint8", "precision": "fp16", "outputs": ["p_value", "trajectory"]},
        {"method": "cosine"},
        {"method": "gram", "gram_reduce": "sum", "separate_diagonal": True, "act_norm": 2, "mode": "diff"},
        {"method": "gram", "max_gram_order": 10, "precision": "fp16", "separate_diagonal": True, "mode": "ratio"},
    ],
    ids=str,
)
def test_the_options_build_with_many_classes(export, save, options):
    frames, labels = networks.pictures(150, classes=30)
    assert_built(export(save(networks.classifier(classes=30)), frames[labels < 25], engine=True, **options, **HALF))


def test_the_form_for_tensorrt_8_5_is_equal_and_builds(export, vit):
    path = export(vit, inputs(20)) / "model.onnx"
    expanded = expand_layer_norms(ir.load(path))
    assert not {"LayerNormalization", "IsInf", "Einsum"} & {node.op_type for node in expanded.graph}
    found, expected = networks.run(ir.to_proto(expanded), inputs(3, seed=1)), networks.run(path, inputs(3, seed=1))
    np.testing.assert_allclose(found["ood_score"], expected["ood_score"], atol=1e-3)
    assert b"ood_score" in build_engine(expanded, None).plan


def test_build_takes_a_batch_range_and_survives_a_damaged_timing_cache(bundle, tmp_path, command):
    out = shutil.copytree(bundle, tmp_path / "out")
    (out / "model.timing-cache").write_bytes(b"damaged")
    done = command("build", out, "--opt-batch", 4, "--max-batch", 8, "--json")
    assert json.loads(done.stdout)["max_batch"] == EngineRecord.load(out / "model.onnx").max_batch == 8
    assert (out / "model.timing-cache").read_bytes() != b"damaged"


def test_the_wrong_int8_form_says_how_to_export_again(export, cnn):
    with pytest.raises(edgeood.EdgeoodError, match="--precision int8 --target tensorrt"):
        edgeood.build(export(cnn, inputs(20), precision="int8"))


def test_an_operator_that_tensorrt_lacks_is_named_and_nothing_is_written(save, tmp_path):
    g = networks.Graph(["N", 3, 16, 16])
    x = networks.cnn_embedding(g)
    x = g.Mul(x, g.Tanh(g.Unsqueeze(g.Det(g.Reshape(g.Slice(x, [0], [4], [1]), [-1, 2, 2])), [1])))
    g.Gemm(x, g.normal(24, 5, fan_in=24), name="scores")
    with pytest.raises(edgeood.EdgeoodError, match=r"(?s)TensorRT cannot read this graph.*Det"):
        edgeood.export(save(g.model(scores=["N", 5])), inputs(20), tmp_path / "out", engine=True, runtime="cpu")
    assert not (tmp_path / "out").exists()


def test_a_stale_or_foreign_engine_gets_the_command_that_rebuilds_it(built, cnn, tmp_path, request):
    out = shutil.copytree(built, tmp_path / "my out")
    request.getfixturevalue("stand_in")
    graph, advice = out / "model.onnx", "Run: edgeood build '.*my out'"
    with pytest.raises(edgeood.EdgeoodError, match=rf"(?s)this is tensorrt 8\.5\.2 on Stand-in.*{advice}"):
        EngineRecord.load(graph).require_platform(graph, "tensorrt 8.5.2", 0)
    edgeood.export(cnn, inputs(20), out, runtime="cpu")
    with pytest.raises(edgeood.EdgeoodError, match=f"(?s)is stale.*{advice}"):
        EngineRecord.load(graph)


def test_an_engine_of_the_users_is_not_replaced(bundle, tmp_path):
    out = shutil.copytree(bundle, tmp_path / "out")
    (out / "model.engine").write_bytes(b"mine")
    with pytest.raises(edgeood.EdgeoodError, match="not an engine that edgeood built"):
        edgeood.build(out)


@without_a_gpu
@pytest.mark.parametrize("runtime", ["cuda", "tensorrt"])
def test_asking_for_a_gpu_never_gives_the_cpu(built, cnn, export, runtime):
    for attempt in (
        lambda: edgeood.load(built, runtime),
        lambda: edgeood.bench(built, runtime=runtime),
        lambda: export(cnn, inputs(20), runtime=runtime),
    ):
        with pytest.raises(edgeood.EdgeoodError, match=f"Cannot run on {runtime}"):
            attempt()
    assert edgeood.load(built).runtime == "cpu"


@without_a_gpu
def test_naming_a_gpu_never_gives_the_cpu(built):
    for attempt in (lambda: edgeood.load(built, gpu=0), lambda: edgeood.build(built, gpu=0)):
        with pytest.raises(edgeood.EdgeoodError, match="no NVIDIA driver"):
            attempt()


@without_a_gpu
@pytest.mark.parametrize(
    ("machine", "has_gpu_wheel", "cure"),
    [
        ("x86_64", True, "both installed.*pip install --force-reinstall --no-deps onnxruntime-gpu==1.23.0$"),
        ("aarch64", True, "both installed.*pip install --force-reinstall --no-deps THE_WHEEL_THAT_YOU_INSTALLED$"),
        ("x86_64", False, "no CUDA support.*make install-gpu"),
        ("aarch64", False, "no CUDA support.*edgeood build"),
    ],
)
def test_the_cure_for_a_missing_provider_uninstalls_nothing(
    bundle, tmp_path, monkeypatch, machine, has_gpu_wheel, cure
):
    if has_gpu_wheel:
        (record := tmp_path / "onnxruntime_gpu-1.23.0.dist-info").mkdir()
        (record / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.23.0\n")
        monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    with pytest.raises(edgeood.EdgeoodError, match=f"(?s){cure}") as refusal:
        edgeood.load(bundle, "cuda")
    assert "uninstall" not in str(refusal.value)


@without_a_gpu
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_listed_provider_that_cannot_start_is_passed_over(cnn, tmp_path, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(cuda, "has_bindings", lambda: False)
    assert edgeood.export(cnn, inputs(20), tmp_path)["runtime"] == "cpu"
    with pytest.raises(edgeood.EdgeoodError, match=r"(?s)could not start CUDA.*make install-gpu"):
        edgeood.load(tmp_path, "cuda")


def test_tensorrts_errors_reach_our_messages_and_not_stdout(capfd):
    trt = tensorrt_library.tensorrt()
    builder = trt.Builder(tensorrt_library.logger())
    assert builder.build_serialized_network(builder.create_network(0), builder.create_builder_config()) is None
    assert "output" in tensorrt_library.last_errors()
    assert capfd.readouterr().out == ""


@pytest.mark.gpu
def test_the_cuda_provider_gives_the_cpus_scores(bundle):
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("onnxruntime-gpu is not installed")
    found, expected = (edgeood.load(bundle, runtime)(inputs(40, seed=1)) for runtime in ("cuda", "cpu"))
    np.testing.assert_allclose(found.ood_score, expected.ood_score, atol=2e-3)
