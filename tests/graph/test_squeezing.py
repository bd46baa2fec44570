"""Squeeze with no axes, wherever it stands."""

import numpy as np
import onnx
import pytest
from networks import Graph, cnn_body, inputs, run
from onnx import helper


def features(g):
    return g.GlobalAveragePool(cnn_body(g, g.input))


def head(g, x, width=24):
    return g.Gemm(x, g.normal(width, 5, fan_in=width), name="scores")


def before_gemm(g):
    head(g, g.Squeeze(features(g)))


def before_matmul(g):
    g.linear(g.Squeeze(features(g)), 24, 5, name="scores")


def on_the_logits(g):
    g.Squeeze(g.conv(features(g), 24, 5, kernel=1), name="scores")


def with_nothing_to_drop(g):
    head(g, g.Flatten(g.GlobalAveragePool(g.Squeeze(cnn_body(g, g.input)))))


def on_the_batch_size(g):
    x = features(g)
    rows = g.Unsqueeze(g.Squeeze(g.Shape(x, end=1)), [0])
    head(g, g.Reshape(x, g.Concat(rows, [-1], axis=0)))


def on_weights(g):
    g.Gemm(g.Flatten(features(g)), g.Squeeze(g.normal(24, 1, 5, fan_in=24)), name="scores")


def in_a_gate(g):
    x = cnn_body(g, g.input)
    gate = g.Sigmoid(g.linear(g.Squeeze(g.GlobalAveragePool(x)), 24, 24))
    head(g, g.Flatten(g.GlobalAveragePool(g.Mul(x, g.Unsqueeze(gate, [-2, -1])))))


def before_a_counted_axis(g):
    """Needs several images."""
    x = g.Squeeze(features(g))
    head(g, g.Concat(x, g.Tanh(x), axis=1), 48)


def in_a_branch(g):
    x = features(g)

    def branch(name, activation):
        nodes = [helper.make_node(activation, [x], [f"{name} in"]), helper.make_node("Squeeze", [f"{name} in"], [name])]
        return helper.make_graph(nodes, name, [], [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)])

    is_large = g.Greater(g.Gather(g.Shape(x), np.int64(1)), np.int64(8))
    head(g, g.If(is_large, then_branch=branch("then", "Tanh"), else_branch=branch("else", "Relu")))


def undone(g):
    """This one and those below need a single image."""
    head(g, g.Unsqueeze(g.Squeeze(features(g)), [0]))


def after_a_baked_reshape(g):
    g.linear(g.Squeeze(g.Reshape(features(g), [1, 24, 1])), 24, 5, name="scores")


def before_axes_counted_without_the_batch(g):
    x = g.Transpose(g.Squeeze(cnn_body(g, g.input)), perm=[1, 2, 0])
    x = g.ReduceSum(g.ReduceMean(x, axes=[0], keepdims=0), [0], keepdims=0)
    head(g, g.Reshape(g.Concat(x, g.Softmax(x, axis=0), axis=0), [1, 48]), 48)


ANY = [before_gemm, before_matmul, on_the_logits, on_the_batch_size, on_weights, in_a_gate]
SEVERAL = [with_nothing_to_drop, before_a_counted_axis, in_a_branch]
SINGLE = [undone, after_a_baked_reshape, before_axes_counted_without_the_batch]
CASES = [(build, declared, 1) for build in ANY + SINGLE for declared in ("N", 1)]
CASES += [(build, "N", 4) for build in SEVERAL] + [(build, 4, 4) for build in ANY + SEVERAL]


def assert_builds_and_keeps_logits(export, save, model, batch):
    out, fresh = export(save(model), inputs(20), engine=True), inputs(4, seed=1)
    assert b"ood_score" in (out / "model.engine").read_bytes()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"  # or a Gemm of one row would not load
    own = np.vstack([run(model, fresh[first : first + batch])["scores"] for first in range(0, 4, batch)])
    for count in (1, 4):
        np.testing.assert_allclose(run(out / "model.onnx", fresh[:count])["logits"], own[:count], atol=1e-4)


@pytest.mark.sweep
@pytest.mark.parametrize(("build", "declared", "batch"), CASES)
def test_an_engine_builds_and_the_logits_stay(export, save, build, declared, batch):
    g = Graph([declared, 3, 16, 16])
    build(g)
    assert_builds_and_keeps_logits(export, save, g.model(scores=None), batch)


@pytest.mark.parametrize("opset", [11, 21])
def test_other_opsets_with_shapes_noted_for_one_image(export, save, opset):
    g = Graph([1, 3, 16, 16], opset=opset)
    before_matmul(g)
    assert_builds_and_keeps_logits(export, save, onnx.shape_inference.infer_shapes(g.model(scores=[5])), 1)


def test_the_score_is_that_of_the_network_that_flattens(detector, save):
    found = []
    for flatten in ("Squeeze", "Flatten"):
        g = Graph(["N", 3, 16, 16])
        head(g, getattr(g, flatten)(features(g)))
        found.append(detector(save(g.model(scores=["N", 5])), inputs(30))(inputs(1, seed=1)).ood_score)
    np.testing.assert_allclose(*found, atol=1e-4)
