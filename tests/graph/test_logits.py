import networks
import numpy as np
import onnx
import pytest
from networks import HALF, Graph, cnn_embedding, inputs, pictures, run, tensors
from onnx import TensorProto, helper
from onnxruntime import quantization
from scipy import special

import edgeood

SHAPE, NAMES = ["N", 3, 16, 16], ["ant", "bee", "cat", "dog", "eel"]


def linear(g):
    return g.Gemm(cnn_embedding(g), g.normal(24, 5, fan_in=24), g.normal(5, fan_in=24), name="linear")


def by_hand(g, x):
    exponentials = g.Exp(g.Sub(x, g.ReduceMax(x, axes=[1])))
    return g.Div(exponentials, g.ReduceSum(exponentials, [1]))


def top(g, x):
    g.nodes.append(helper.make_node("TopK", [x, g.constant([2])], ["best", "places"]))
    return "best"


def zipped(g, x):
    return g.ZipMap(x, domain="ai.onnx.ml", classlabels_strings=NAMES)


def floats(*shape):
    return helper.make_tensor_type_proto(TensorProto.FLOAT, ["N", *shape])


INDEX = helper.make_tensor_type_proto(TensorProto.INT64, ["N"])
MAPS = helper.make_sequence_type_proto(
    helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
)
TAILS = {
    "softmax by hand": (by_hand, floats(5)),
    "percentage": (lambda g, x: g.Mul(g.Softmax(x), 100.0), floats(5)),
    "rounded percentage by hand": (lambda g, x: g.Round(g.Mul(by_hand(g, x), 100.0)), floats(5)),
    "logarithm by hand": (lambda g, x: g.Sub(x, g.ReduceLogSumExp(x, axes=[1])), floats(5)),
    "top probabilities": (lambda g, x: top(g, g.Softmax(x)), floats(2)),
    "top logits": (top, floats(2)),
    "index": (lambda g, x: g.ArgMax(x, axis=1, keepdims=0), INDEX),
    "index of a softmax by hand": (lambda g, x: g.ArgMax(by_hand(g, x), axis=1, keepdims=0), INDEX),
    "name": (
        lambda g, x: g.Gather(np.array(NAMES, object), g.ArgMax(x, axis=1, keepdims=0)),
        helper.make_tensor_type_proto(TensorProto.STRING, ["N"]),
    ),
    "map of probabilities": (lambda g, x: zipped(g, g.Softmax(x)), MAPS),
    "map of logits": (zipped, MAPS),
}


def with_tail(tail, kind, shape=SHAPE):
    g = Graph(shape)
    last = tail(g, linear(g))
    g.nodes[-1].output[list(g.nodes[-1].output).index(last)] = "answer"
    model = g.model()
    model.graph.output.append(helper.make_value_info("answer", kind))
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    return model


@pytest.mark.sweep
@pytest.mark.parametrize("tail", TAILS)
def test_the_logits_are_found_behind_a_tail_which_stays(export, save, tail, tmp_path):
    model, fresh = with_tail(*TAILS[tail]), inputs(4, seed=1)
    out = export(save(model), pictures(40)[0], **HALF)
    edgeood.update(out, false_alarm_rate=0.1)
    result, own = edgeood.load(out, "cpu")(fresh), run(model, fresh)["answer"]
    np.testing.assert_allclose(result.logits, tensors(model, fresh, ["linear"])[0], atol=1e-4)
    for kept in (result["answer"], run(out / "model.onnx", fresh)["answer"]):
        assert all(each == pytest.approx(expected, abs=1e-3) for each, expected in zip(kept, own, strict=True))
    edgeood.triton(out, tmp_path)
    served = onnx.load(tmp_path / "edgeood/1/model.onnx").graph.output
    assert all(each.type.HasField("tensor_type") for each in served)


@pytest.mark.sweep
@pytest.mark.parametrize("tail", ["index", "name", "map of probabilities"])
def test_an_engine_builds_with_such_a_tail(export, save, tail):
    pytest.importorskip("tensorrt_rtx")
    assert edgeood.build(export(save(with_tail(*TAILS[tail])), inputs(30))).max_batch == 32


def test_dynamic_quantisation_keeps_its_head_and_no_image_depends_on_its_neighbours(export, cnn, tmp_path):
    quantization.quantize_dynamic(cnn, path := tmp_path / "dynamic.onnx", weight_type=quantization.QuantType.QUInt8)
    assert edgeood.inspect(path).linear_head
    detector, fresh = edgeood.load(export(path, inputs(60)), "cpu"), inputs(3, seed=1)
    beside_a_wild_one = detector(np.concatenate([fresh, 50 * fresh[:1]]))[:3]
    alone = np.concatenate([run(path, each[None])["scores"] for each in fresh])
    np.testing.assert_allclose(beside_a_wild_one.logits, alone, atol=1e-3)


def test_a_float64_mean(detector, save):
    g = Graph(SHAPE)
    g.weights.append(onnx.numpy_helper.from_array(np.array(0.25), "mean"))
    centred = g.Cast(g.Sub(g.Cast(g.input, to=TensorProto.DOUBLE), "mean"), to=TensorProto.FLOAT)
    g.linear(cnn_embedding(g, centred), 24, 5, name="scores")
    model = g.model(scores=["N", 5])
    found = detector(save(model), pictures(30)[0], **HALF)(inputs(3))
    np.testing.assert_allclose(found.logits, run(model, inputs(3))["scores"], atol=1e-4)


@pytest.mark.parametrize("squash", [lambda g, x: g.Sigmoid(x), lambda g, x: g.Reciprocal(g.Add(g.Exp(g.Neg(x)), 1.0))])
def test_a_multi_label_models_confidence_is_its_sigmoid(detector, save, squash):
    model = with_tail(lambda g, x: squash(g, g.Sub(x, 6.0)), floats(5))
    found = detector(save(model), inputs(30))
    assert found.description.kind == "multi-label"
    expected = run(model, inputs(3))["answer"].max(axis=1)
    assert [each.confidence for each in found(inputs(3))] == pytest.approx(expected, rel=1e-3)


def test_a_model_with_no_sigmoid_can_be_called_multi_label(detector, cnn):
    found = detector(cnn, inputs(30), kind="multi-label")(inputs(3))
    np.testing.assert_allclose(found.confidence, special.expit(run(cnn, inputs(3))["scores"].max(axis=1)), rtol=1e-4)


@pytest.mark.sweep
@pytest.mark.parametrize("form", ["float32", "uint8"])
@pytest.mark.parametrize(("shape", "layout"), [([256], None), ([16, 16], None), ([768], "chw"), ([768], "hwc")])
def test_a_flat_input_takes_images(export, save, shape, layout, form, tmp_path):
    g, frames = Graph(["N", *shape]), pictures(60)[0]
    g.linear(g.Relu(g.linear(g.Flatten(g.input), np.prod(shape), 32)), 32, 5, name="scores")
    model, pixels = g.model(scores=["N", 5]), frames if layout else frames[..., 0]
    out = export(save(model), pixels, layout=layout, input=form, **HALF)
    flat = (networks.normalised(pixels) if layout == "chw" else pixels / 127.5 - 1).reshape(-1, *shape).astype("f4")
    detector = edgeood.load(out, "cpu")
    np.testing.assert_allclose(detector(pixels).logits, run(model, flat)["scores"], atol=1e-4)
    assert detector(pixels // 12).is_ood.all()
    assert edgeood.explain(out, pixels[:2], tmp_path / "page.html").images == 2
    if form == "float32":
        assert run(out / "model.onnx", flat)["is_ood"].shape == (60, 1)


def test_a_flat_colour_input_is_ambiguous(export, save):
    g = Graph(["N", 768])
    g.linear(g.input, 768, 5, name="scores")
    with pytest.raises(edgeood.EdgeoodError, match="Give --layout chw"):
        export(save(g.model(scores=["N", 5])), pictures(30)[0], **HALF)
