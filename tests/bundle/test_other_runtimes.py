"""Exported graphs on OpenCV and OpenVINO, which share no code with ONNX Runtime."""

import networks
import numpy as np
import onnx
import onnxruntime
import pytest
from networks import HALF, Graph, inputs, normalised, outliers, pictures, run

from edgeood.scores import METHODS

FRAMES = np.concatenate([pictures(6, seed=1)[0], outliers(3)])


def output_names(path):
    return [each.name for each in onnx.load(path).graph.output]


def load_with_opencv(path):
    network, names = pytest.importorskip("cv2").dnn.readNetFromONNX(str(path)), output_names(path)

    def call(batch):
        network.setInput(batch)
        return dict(zip(names, network.forward(names), strict=True))

    return call


def load_with_openvino(path):
    # Its default on CPUs that have it is bfloat16, which is not what the threshold was set for.
    compiled = pytest.importorskip("openvino").Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda batch: dict(zip(output_names(path), compiled(batch).to_tuple(), strict=True))


@pytest.fixture(params=[load_with_opencv, load_with_openvino], ids=["opencv", "openvino"])
def load(request, monkeypatch):
    # Importing OpenVINO reports usage and writes to the home folder, unless one of these is set.
    monkeypatch.setenv("OPENVINO_TELEMETRY_OPTOUT", "1")
    monkeypatch.setenv("CI", "true")
    return request.param


def assert_like_onnxruntime(load, out, batch, tolerance=1e-4):
    call, expected = load(out / "model.onnx"), run(out / "model.onnx", batch)
    for count in (1, len(batch)):
        found = call(batch[:count])
        np.testing.assert_array_equal(found["is_ood"], expected["is_ood"][:count])
        for name in expected.keys() - {"is_ood"}:
            scale = np.abs(expected[name]).max()
            np.testing.assert_allclose(found[name], expected[name][:count], atol=tolerance * scale, err_msg=name)


@pytest.fixture(scope="module", params=METHODS)
def each_method(request, export, cnn):
    return export(cnn, inputs(60), method=request.param)


@pytest.mark.sweep
def test_every_method(load, each_method):
    assert_like_onnxruntime(load, each_method, normalised(FRAMES))


def test_what_is_not_finite_is_flagged(load, bundle):
    batch = inputs(10)
    batch = batch[~run(bundle / "model.onnx", batch)["is_ood"].ravel()][:4]
    batch[:3, 1, 3, 3] = np.nan, np.inf, -np.inf
    assert load(bundle / "model.onnx")(batch)["is_ood"].ravel().tolist() == [True, True, True, False]


def test_a_transformer_with_pixel_input_and_every_output(load, export, vit):
    out = export(vit, pictures(60)[0], input="uint8", outputs=["p_value", "trajectory"], **HALF)
    assert_like_onnxruntime(load, out, FRAMES)


@pytest.mark.sweep
@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 0.02), ("int8", 0.2)])
def test_reduced_precision(load, export, cnn, precision, tolerance):
    out = export(cnn, inputs(60), precision=precision)
    found, expected = load(out / "model.onnx")(inputs(9, seed=1)), run(cnn, inputs(9, seed=1))["scores"]
    np.testing.assert_allclose(found["logits"], expected, atol=tolerance * np.abs(expected).max())
    assert load(out / "model.onnx")(normalised(outliers(5)))["is_ood"].all()


@pytest.mark.sweep
def test_a_mobilenet_v3_block_from_torch(load, export):
    torch = pytest.importorskip("torch")
    nn, gate = torch.nn, pytest.importorskip("timm.layers").SqueezeExcite
    torch.manual_seed(0)
    body = [nn.Conv2d(3, 16, 3), nn.Hardswish(), gate(16, gate_layer=nn.Hardsigmoid), nn.Conv2d(16, 8, 3)]
    module = nn.Sequential(*body, nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)).eval()
    out, batch = export(module, inputs(30)), normalised(FRAMES)
    expected = module(torch.from_numpy(batch)).detach().numpy()
    np.testing.assert_allclose(load(out / "model.onnx")(batch)["logits"], expected, atol=1e-5)
    assert_like_onnxruntime(load, out, batch)


def gated(beta):
    g = Graph(["N", 3, 16, 16])
    x = networks.cnn_body(g, g.input)
    gate = g.HardSigmoid(g.conv(g.GlobalAveragePool(x), 24, 24, kernel=1), alpha=1 / 6, beta=beta)
    g.Gemm(g.Flatten(g.GlobalAveragePool(g.Mul(x, gate))), g.normal(24, 5, fan_in=24), name="scores")
    return g.model(scores=["N", 5])


@pytest.mark.parametrize("beta", [0.5, 0.4])
def test_a_hard_sigmoid_gate_in_an_onnx_file(load, export, save, beta):
    found = load(export(save(gated(beta)), inputs(20)) / "model.onnx")(inputs(3))["logits"]
    np.testing.assert_allclose(found, run(gated(beta), inputs(3))["scores"], atol=1e-4)


def test_onnxruntime_still_fuses_that_gate_into_its_convolution(export, save, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(export(save(gated(0.5)), inputs(20)) / "model.onnx", options)
    assert "HardSigmoid" not in {node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node}
