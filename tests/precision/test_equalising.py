import networks
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import Graph, inputs
from onnx import numpy_helper

import edgeood
from edgeood.precision.equalising import equalise
from edgeood.precision.weights import on_integer_grid

UNEVEN = np.array([1, 1, 1, 300, 1, 1, 40, 1.0])


def layer_norm(g):
    tokens = g.Reshape(g.conv(g.input, 3, 8), [0, -1, 8])
    x = g.LayerNormalization(tokens, UNEVEN, 0.1 * UNEVEN, name="uneven")
    x = g.Add(*(g.MatMul(x, g.normal(8, 8, fan_in=8) / UNEVEN[:, None]) for _ in range(2)))
    return g.Transpose(x, perm=[0, 2, 1])


def convolution(g):
    x = g.Conv(g.input, g.normal(8, 3, 3, 3, fan_in=27) * UNEVEN[:, None, None, None], 0.1 * UNEVEN)
    x = g.MaxPool(g.Relu(x), kernel_shape=[2, 2], name="uneven")
    return g.Conv(x, g.normal(8, 4, 3, 3, fan_in=36) / UNEVEN.reshape(2, 4, 1, 1).repeat(4, 0), group=2)


def residual(g):
    x = g.Mul(g.Tanh(g.conv(g.input, 3, 8)), UNEVEN[:, None, None], name="uneven")
    branch = g.Conv(x, g.normal(8, 1, 3, 3, fan_in=9) / UNEVEN[:, None, None, None], group=8, pads=[1] * 4)
    return g.Add(branch, g.Div(x, UNEVEN[:, None, None]))


def transposed_weights(g):
    x = g.Mul(g.Tanh(g.MatMul(g.Flatten(g.input), g.normal(768, 8, fan_in=768))), UNEVEN, name="uneven")
    return g.Unsqueeze(g.Gemm(x, g.normal(8, 8, fan_in=4) / UNEVEN, transB=1), [2])


BODIES = [layer_norm, convolution, residual, transposed_weights]


def with_uneven_channels(body):
    """Two channels of the tensor `uneven` dwarf the others, though they matter no more."""
    g = Graph(["N", 3, 16, 16])
    pooled = g.ReduceMax(g.Reshape(body(g), [0, 8, -1]), axes=[2], keepdims=0)
    g.Gemm(pooled, g.normal(8, 5, fan_in=8), name="scores")
    return g.model(scores=["N", 5])


@pytest.mark.parametrize("taps", [[], ["uneven"]], ids=["free", "tapped"])
@pytest.mark.parametrize("body", BODIES)
def test_equalising_changes_neither_logits_nor_taps(body, taps):
    model, batch = with_uneven_channels(body), inputs(4)
    changed = ir.to_proto(equalise(ir.from_proto(model), {"uneven": UNEVEN.tolist()}, taps))
    names = ["scores", *taps]
    for found, expected in zip(*(networks.tensors(each, batch, names) for each in (changed, model)), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
    is_folded = body in (layer_norm, convolution) and not taps
    assert len(changed.graph.node) - len(model.graph.node) == (0 if is_folded else 1)
    (even,) = networks.tensors(changed, batch, ["uneven" if is_folded else "uneven/equalised"])
    assert np.abs(even).max() < 10


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["cpu", "tensorrt"])
@pytest.mark.parametrize("body", BODIES)
def test_uneven_channels_are_quantised_without_sparing_a_layer(export, save, body, target):
    model = with_uneven_channels(body)
    path, fresh = save(model), inputs(100, seed=1)
    out = export(path, inputs(200), precision="int8", target=target, taps=["logits"], method="max-logit")
    found, exact = networks.run(out / "model.onnx", fresh)["logits"], networks.run(model, fresh)["scores"]
    assert np.linalg.norm(found - exact) < 0.07 * np.linalg.norm(exact)

    stored = [numpy_helper.to_array(each) for each in onnx.load(out / "model.onnx").graph.initializer]
    layers = sum(node.op_type in ("Conv", "MatMul", "Gemm") for node in model.graph.node)
    assert sum(each.dtype == np.int8 and each.ndim > 1 for each in stored) == layers - 1  # all but the classifier

    again = export(path, calibration=out / "calibration.npz")
    np.testing.assert_array_equal(networks.run(again / "model.onnx", fresh)["logits"], found)
    if target == "tensorrt":
        edgeood.build(out)
        assert b"ood_score" in (out / "model.engine").read_bytes()


@pytest.mark.parametrize("most", [64, 127])
@given(st.tuples(st.integers(1, 3), st.integers(1, 4), st.integers(1, 40), st.sampled_from([1, 9, 49])), st.integers(0))
def test_rounded_weights_lie_on_the_grid_and_their_errors_cancel(most, shape, seed):
    weights = np.random.default_rng(seed).standard_normal(shape).astype(np.float32)
    step = np.abs(weights).max(axis=(2, 3), keepdims=True) / most
    steps = on_integer_grid(weights.copy(), most) / step
    errors = steps - weights / step
    np.testing.assert_allclose(steps, np.rint(steps), atol=1e-3)
    np.testing.assert_allclose(np.abs(steps).max(axis=(2, 3)), most, atol=1e-3)
    assert np.abs(errors).max() < 1
    assert np.abs(errors.sum(axis=(2, 3))).max() < 0.51


def test_weights_of_zero_stay_zero():
    weights = np.random.default_rng(0).standard_normal((1, 3, 50, 9)).astype(np.float32)
    weights[0, 0] = weights[:, :, ::2] = 0
    assert not on_integer_grid(weights, 64)[weights == 0].any()
