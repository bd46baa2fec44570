"""Operators from after opset 17, in graphs that note no types."""

import numpy as np
import onnx
import onnxruntime
import pytest
from networks import Graph, cnn_body, inputs, run
from onnx import TensorProto, numpy_helper

SHAPE = ["N", 3, 16, 16]


def classifier(layer, opset, dtype=np.float32, batch="N"):
    """`layer` takes and gives [N, 24, 4, 4]."""
    g = Graph([batch, *SHAPE[1:]], opset=opset, dtype=dtype)
    x = layer(g, g.conv(cnn_body(g, g.input), 24, 24))
    g.Gemm(g.ReduceMean(x, [2, 3], keepdims=0), g.normal(24, 5, fan_in=24), name="scores")
    return g.model(scores=[batch, 5])


def affine(g, *shape):
    return 1 + g.normal(*shape, fan_in=20)


def attention(g, x, *mask, **attributes):
    return g.Attention(x, g.Tanh(x), g.Neg(x), *mask, **attributes)


def attention_over_tokens(g, x):
    tokens = g.Reshape(x, [0, 24, 16])
    return g.Reshape(attention(g, tokens, q_num_heads=2, kv_num_heads=2), [0, 24, 4, 4])


def rotary(g, x):
    angles = g.normal(4, 2, fan_in=1)
    positions = g.Expand(np.arange(4)[None], g.Concat(g.Shape(x, end=1), [4], axis=0))
    return g.RotaryEmbedding(x, np.cos(angles), np.sin(angles), positions)


LAYERS = {
    "gelu": (20, lambda g, x: g.Gelu(x)),
    "tanh gelu": (20, lambda g, x: g.Gelu(x, approximate="tanh")),
    "mish": (18, lambda g, x: g.Mish(x)),
    "mish 22": (22, lambda g, x: g.Mish(x)),
    "hard swish": (22, lambda g, x: g.HardSwish(x)),
    "swish": (24, lambda g, x: g.Swish(g.Swish(x), alpha=1.7)),
    "group norm": (21, lambda g, x: g.GroupNormalization(x, affine(g, 24), affine(g, 24), num_groups=4, epsilon=0.1)),
    "group norm 18": (18, lambda g, x: g.GroupNormalization(x, affine(g, 4), affine(g, 4), num_groups=4)),
    "rms norm": (23, lambda g, x: g.RMSNormalization(x, affine(g, 4))),
    "rms norm of maps": (23, lambda g, x: g.RMSNormalization(x, affine(g, 4, 4), axis=2, epsilon=0.1)),
    "attention": (23, attention),
    "masked attention": (23, lambda g, x: attention(g, x, np.tri(4, dtype=bool), scale=0.3)),
    "attention over tokens": (24, attention_over_tokens),
    "rotary": (23, rotary),
    "undilated pool": (19, lambda g, x: g.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, dilations=[1, 1])),
}


def layer_for(name, dtype=np.float32):
    opset, layer = LAYERS[name]
    if onnxruntime.__version__.startswith("1.23.") and (opset > 23 or ("attention" in name and dtype == np.float16)):
        pytest.skip("ONNX Runtime 1.23 opens neither opset 24 nor the casts of a float16 Attention's body")
    return opset, layer


def opset_of(out):
    return {each.domain: each.version for each in onnx.load(out / "model.onnx").opset_import}[""]


@pytest.mark.sweep
@pytest.mark.parametrize(("dtype", "atol"), [(np.float32, 2e-5), (np.float16, 0.05)])
@pytest.mark.parametrize("name", LAYERS)
def test_it_becomes_opset_17_with_the_same_logits_and_builds(export, save, name, dtype, atol):
    opset, layer = layer_for(name, dtype)
    out = export(save(classifier(layer, opset, dtype)), inputs(20), engine=True)
    assert opset_of(out) == 17
    expected = run(classifier(layer, opset), inputs(3))["scores"]
    np.testing.assert_allclose(run(out / "model.onnx", inputs(3))["logits"], expected, atol=atol)


@pytest.mark.sweep
@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize("name", ["tanh gelu", "swish", "group norm", "rms norm", "attention"])
def test_it_takes_a_fixed_batch_and_a_lower_precision(export, save, name, precision):
    opset, layer = layer_for(name)
    out = export(save(classifier(layer, opset, batch=1)), inputs(40), precision=precision, engine=True)
    expected = run(classifier(layer, opset), inputs(3))["scores"]
    found = run(out / "model.onnx", inputs(3))["logits"]
    np.testing.assert_allclose(found, expected, atol=0.05 * np.abs(expected).max())


@pytest.mark.parametrize(("name", "part"), [("gelu", "Erf"), ("tanh gelu", "Tanh")])
def test_onnxruntime_fuses_a_gelu_again(export, save, tmp_path, name, part):
    path = export(save(classifier(LAYERS[name][1], 20)), inputs(20)) / "model.onnx"
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(path, options)
    assert part in {node.op_type for node in onnx.load(path).graph.node}
    assert part not in {node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node}


def rounded(dtype, scale=0.05, **attributes):
    def layer(g, x):
        parameters = [scale] if "output_dtype" in attributes else [scale, np.zeros(np.shape(scale), dtype)]
        return g.DequantizeLinear(g.QuantizeLinear(x, *parameters, **attributes), *parameters)

    return layer


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("layer", "opset", "result"),
    [
        (rounded(np.int8, saturate=0), 19, 17),
        (rounded(np.uint8), 21, 17),
        (rounded(np.int8, np.linspace(0.02, 0.1, 24), block_size=0), 21, 17),
        (rounded(np.int8, output_dtype=TensorProto.INT8), 21, 17),
        (rounded(np.int16), 21, 21),
        (rounded(np.int16, output_dtype=TensorProto.INT16), 21, 21),
    ],
    ids=["int8", "uint8", "per channel", "no zero point", "int16", "int16 with no zero point"],
)
def test_quantisers_become_opset_17_if_it_has_their_types(export, save, layer, opset, result):
    model = classifier(layer, opset)
    out = export(save(model), inputs(20))
    assert opset_of(out) == result
    np.testing.assert_allclose(run(out / "model.onnx", inputs(3))["logits"], run(model, inputs(3))["scores"], atol=0.02)


def test_the_names_that_saved_calibrations_hold_do_not_move(export, save):
    """Three GELUs as torch writes them, after one that was not always spelled out. Each is regrouped in two nodes."""

    def layer(g, x):
        x = g.Gelu(x)
        for _ in range(3):
            x = g.Mul(x, g.Mul(0.5, g.Add(g.Erf(g.Div(x, np.sqrt(2))), 1.0)))
        return x

    graph = onnx.load(export(save(classifier(layer, 20)), inputs(20), method="msp") / "model.onnx").graph
    halves = {each.name for each in graph.initializer if np.array_equal(numpy_helper.to_array(each), 0.5)}
    halved = [node.input[0] for node in graph.node if node.op_type == "Mul" and node.input[1] in halves]
    assert halved[1:] == ["edgeood/mul_2", "edgeood/mul_6", "edgeood/mul_10"]
