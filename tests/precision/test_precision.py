import networks
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from networks import HALF, Graph, inputs, normalised, pictures
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

import edgeood
from edgeood.calibration.features import deployed
from edgeood.graph.core import io
from edgeood.precision import search

FORMS = [{"precision": "fp16"}, {"precision": "int8"}, {"precision": "int8", "target": "tensorrt"}]


@pytest.mark.sweep
@pytest.mark.parametrize("family", ["cnn", "vit"])
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_reduced_graph_classifies_detects_and_keeps_its_rate(export, request, family, form):
    model = request.getfixturevalue(family)
    out = export(model, inputs(600), **form)
    fresh = inputs(1000, seed=1)
    found, exact = networks.run(out / "model.onnx", fresh), networks.run(model, fresh)["scores"]
    assert (found["logits"].dtype, found["ood_score"].dtype) == (np.float32, np.float32)
    assert np.mean(found["logits"].argmax(axis=1) == exact.argmax(axis=1)) > 0.98
    assert found["is_ood"].mean() == pytest.approx(0.05, abs=0.035)
    assert edgeood.load(out)(normalised(networks.outliers(50))).is_ood.mean() > 0.9
    assert edgeood.load(out).description.top1_agreement > 0.95

    stored = {each.data_type for each in onnx.load(out / "model.onnx").graph.initializer if np.prod(each.dims) > 100}
    assert (TensorProto.FLOAT16 if form["precision"] == "fp16" else TensorProto.INT8) in stored
    fresh[2, 0, 0, 0] = np.nan
    spoiled = networks.run(out / "model.onnx", fresh)
    assert spoiled["is_ood"][2]
    np.testing.assert_array_equal(spoiled["ood_score"][3:], found["ood_score"][3:])


def test_the_score_stays_in_float32(export, cnn):
    graph = onnx.shape_inference.infer_shapes(onnx.load(export(cnn, inputs(20), precision="fp16") / "model.onnx")).graph
    types = {each.name: each.type.tensor_type.elem_type for each in graph.value_info}
    ours = [node for node in graph.node if node.name.startswith("edgeood/")]
    assert {node.op_type for node in ours if types.get(node.output[0]) == TensorProto.FLOAT16} == {
        "GlobalMaxPool",
        "GlobalAveragePool",
    }


@pytest.mark.parametrize(("target", "zero_types"), [("cpu", {"uint8", "int8", "int32"}), ("tensorrt", {"int8"})])
def test_each_target_gets_its_own_form(export, cnn, target, zero_types):
    graph = onnx.load(export(cnn, inputs(20), precision="int8", target=target) / "model.onnx").graph
    constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    zeros = [constants[node.input[2]] for node in graph.node if node.op_type == "DequantizeLinear"]
    assert {str(each.dtype) for each in zeros} == zero_types
    assert any(each.any() for each in zeros) == (target == "cpu")


def test_tensorrt_gets_each_skip_connection_as_integers_and_each_branch_as_it_is(export, cnn):
    graph = ir.load(export(cnn, inputs(20), precision="int8", target="tensorrt") / "model.onnx").graph
    additions = [node for node in graph if node.op_type == "Add" and not node.name.startswith("edgeood/")]
    assert [[each.producer().op_type for each in node.inputs] for node in additions] == [
        ["Conv", "DequantizeLinear"]
    ] * 3


def test_the_threshold_is_fitted_on_the_reduced_graph(export, cnn):
    out = export(cnn, inputs(19), precision="int8", method="max-logit", false_alarm_rate=0.1, unseen=True)
    second_highest = np.sort(networks.run(out / "model.onnx", inputs(19))["ood_score"][:, 0])[-2]
    assert edgeood.load(out).description.threshold == pytest.approx(second_highest, abs=1e-5)


def test_layers_that_would_overflow_float16_stay_in_float32(export, save):
    g = Graph(["N", 3, 16, 16])
    huge = g.Relu(g.Mul(networks.cnn_embedding(g), 1e6), name="huge")
    g.Gemm(g.Div(huge, 1e6), g.normal(24, 5, fan_in=1), name="scores")
    model = g.model(scores=["N", 5])
    out = export(save(model), inputs(20), precision="fp16")
    # The reference evaluator really computes in float16, which ONNX Runtime's CPU provider avoids.
    (logits,) = ReferenceEvaluator(str(out / "model.onnx")).run(["logits"], {"image": inputs(2)})
    np.testing.assert_allclose(logits, networks.run(model, inputs(2))["scores"], atol=0.1)


def fragile(layers, robust_layers=0):
    """Each fragile layer hides its signal under a huge offset in every channel, which 8 bits cannot resolve."""
    g = Graph(["N", 16])
    x = g.input
    for _ in range(robust_layers):
        x = g.MatMul(x, np.linalg.qr(g.normal(16, 16, fan_in=1))[0])
    for _ in range(layers):
        x = g.Sub(g.MatMul(g.Add(x, 1e3), np.eye(16)), 1e3)
    g.Gemm(x, g.normal(16, 5, fan_in=2), name="scores")
    return g.model(scores=["N", 5])


def test_a_fragile_layer_is_spared_and_a_wrecked_network_is_refused(export, save):
    batch = np.random.default_rng(0).standard_normal((100, 16), np.float32)
    assert edgeood.load(export(save(fragile(1, 3)), batch, precision="int8")).description.top1_agreement > 0.9
    with pytest.raises(edgeood.EdgeoodError, match="int8 wrecks this network"):
        export(save(fragile(2)), batch, precision="int8")


def test_ranges_are_judged_on_images_that_they_were_not_taken_from(export, save):
    batch = np.random.default_rng(0).standard_normal((100, 16), np.float32)
    fitted, judged = search.split(np.arange(100))
    assert sorted([*fitted, *judged]) == list(range(100))
    batch[judged] *= 30
    with pytest.raises(edgeood.EdgeoodError, match="int8 wrecks this network"):
        export(save(fragile(0, 1)), batch, precision="int8")


def test_files_that_alternate_between_two_cameras_both_set_the_ranges(detector, save):
    batch = np.random.default_rng(0).standard_normal((100, 16), np.float32)
    batch[::2] /= 5
    assert detector(save(fragile(0, 1)), batch, precision="int8").description.top1_agreement > 0.9


@pytest.mark.sweep
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_uint8_frames_go_straight_in(export, cnn, photos, precision):
    frames = pictures(9, seed=1)[0]
    raw, usual = (export(cnn, photos, input=form, precision=precision, **HALF) for form in ("uint8", "float32"))
    found, expected = networks.run(raw / "model.onnx", frames), networks.run(usual / "model.onnx", normalised(frames))
    tolerance = 0.02 if precision == "fp16" else 1e-4
    for name in ("logits", "ood_score"):
        np.testing.assert_allclose(found[name], expected[name], atol=tolerance)
    np.testing.assert_allclose(
        edgeood.load(raw)(photos).ood_score, edgeood.load(usual)(photos).ood_score, atol=2 * tolerance
    )


@pytest.mark.parametrize(("seconds", "warns"), [(0.5, False), (1.3, True)])
def test_int8_that_is_no_faster_gets_a_warning(export, cnn, monkeypatch, caplog, seconds, warns):
    monkeypatch.setattr(search, "interleave", lambda *_, **__: {"fp32": [1.0], "int8": [seconds]})
    export(cnn, inputs(20), precision="int8")
    assert ("times as long as float32" in caplog.text) == warns


def test_a_model_past_the_converters_limit_is_refused_before_any_image_is_run(export, cnn, monkeypatch):
    monkeypatch.setattr(io, "SINGLE_FILE_LIMIT", 1000)
    monkeypatch.setattr(deployed, "plan_precision", None)
    with pytest.raises(edgeood.EdgeoodError, match="over 2 GB"):
        export(cnn, inputs(20), precision="int8")


def test_weights_that_the_graph_computes_are_quantised_too(export, save):
    g = Graph(["N", 3, 16, 16])
    raw = g.constant(g.normal(24, 3, 3, 3, fan_in=27))
    x = g.Relu(g.Conv(g.input, g.Sub(raw, g.ReduceMean(raw, axes=[1, 2, 3]))))
    x = g.MatMul(g.Flatten(g.GlobalAveragePool(x)), g.Transpose(g.normal(20, 24, fan_in=24)))
    g.Gemm(g.Relu(x), g.normal(20, 5, fan_in=2), name="scores")
    model = g.model(scores=["N", 5])
    path = export(save(model), inputs(40), precision="int8") / "model.onnx"
    stored = {tuple(each.dims) for each in onnx.load(path).graph.initializer if each.data_type == TensorProto.INT8}
    assert {(24, 3, 3, 3), (24, 20)} <= stored
    np.testing.assert_allclose(
        networks.run(path, inputs(5))["logits"], networks.run(model, inputs(5))["scores"], atol=0.1
    )
