"""The search's short cuts, each against the long way."""

from dataclasses import replace
from types import SimpleNamespace

import networks
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from networks import Graph, inputs
from onnx import helper, numpy_helper
from onnxruntime import quantization
from scipy import special

from edgeood.graph.core import io
from edgeood.precision import conversion, search, weights
from edgeood.precision.comparison import Comparison
from edgeood.precision.harm import rounding_harm
from edgeood.precision.judging import Judge


def classifier(embed):
    g = Graph(["N", 3, 16, 16])
    g.Gemm(embed(g), g.normal(24, 5, fan_in=24), name="logits")
    for node in g.nodes:
        node.name = f"makes {node.output[0]}"  # the quantiser goes by these
    return g.model(logits=["N", 5])


def through_a_sequence(g):
    parts = g.SplitToSequence(g.Relu(g.conv(g.input, 3, 48)), np.int64(24), axis=1)
    first = g.Relu(g.conv(g.SequenceAt(parts, np.int64(0)), 24, 24))
    return g.Flatten(g.GlobalMaxPool(g.Add(first, g.SequenceAt(parts, np.int64(1)))))


def with_odd_layers(g):
    """A dead output, one whose bias dwarfs its weights, groups, and each layout of a matrix."""
    kernels = g.normal(8, 3, 3, 3, fan_in=27) * np.array([0, 1e-9, 1e-38, 1, 1, 1, 1, 1]).reshape(-1, 1, 1, 1)
    x = g.Conv(g.Relu(g.Conv(g.input, kernels, np.ones(8))), g.normal(8, 2, 3, 3, fan_in=18), group=4)
    x = g.MatMul(g.Flatten(g.GlobalAveragePool(x)), g.normal(8, 8, fan_in=8))
    return g.Gemm(g.Gemm(x, g.normal(8, 8, fan_in=8)), g.normal(24, 8, fan_in=8), np.ones(24), transB=1)


def with_a_fragile_layer(g):
    """It hides its signal under a huge offset, which 8 bits cannot resolve."""
    x = g.MatMul(g.Add(networks.cnn_embedding(g), 1e3, name="fragile"), np.eye(24))
    return g.Sub(x, 1e3)


def planned(model, target="cpu"):
    return search.plan_precision(SimpleNamespace(model=model, has_classes=True), "int8", target, [], inputs(40))


def divergence(exact, moved):
    return special.rel_entr(*(special.softmax(each.astype(float), axis=1) for each in (exact, moved))).sum(1).mean()


def with_one_tensor_rounded(model, name, step):
    """To 256 steps about zero, by ONNX's own operators."""
    copy = onnx.load_from_string(model.SerializeToString())
    for node in copy.graph.node:
        node.input[:] = ["rounded" if each == name else each for each in node.input]
    copy.graph.initializer.append(numpy_helper.from_array(np.float32(step), "step"))
    copy.graph.initializer.append(numpy_helper.from_array(np.uint8(128), "zero"))
    copy.graph.node.append(helper.make_node("QuantizeLinear", [name, "step", "zero"], ["integers"]))
    copy.graph.node.append(helper.make_node("DequantizeLinear", ["integers", "step", "zero"], ["rounded"]))
    return copy


@pytest.mark.parametrize("embed", [networks.cnn_embedding, networks.vit_embedding, through_a_sequence])
def test_a_tensors_harm_is_that_of_rounding_it_alone_in_the_whole_network(embed):
    model, batch, step = classifier(embed), inputs(4), 0.5
    kinds = ("Conv", "Relu", "Add", "MatMul")
    names = ["image", *(node.output[0] for node in model.graph.node if node.op_type in kinds)]
    found = rounding_harm(ir.from_proto(model), dict.fromkeys(names, (-128 * step, 127 * step)), batch, Comparison())
    exact, *moved = (
        networks.run_unfused(each, batch)["logits"]
        for each in (model, *(with_one_tensor_rounded(model, name, step) for name in names))
    )
    expected = {name: divergence(exact, each) for name, each in zip(names, moved, strict=True)}
    assert np.median(list(expected.values())) > 1e-4
    assert found == pytest.approx(expected, rel=0.05, abs=1e-6)


def test_a_tensor_that_only_another_output_reads_does_no_harm():
    g = Graph(["N", 4])
    g.Neg(g.Relu(g.input, name="aside"), name="other")
    g.Neg(g.input, name="logits")
    model, batch = ir.from_proto(g.model(logits=["N", 4], other=["N", 4])), np.eye(4, dtype=np.float32)
    found = rounding_harm(model, {"aside": (0.0, 0.1), "image": (0.0, 0.1)}, batch, Comparison())
    assert found == pytest.approx({"aside": 0, "image": divergence(-batch, -0.1 * batch)}, rel=1e-4)


def scaled(factor):
    g = Graph(["N", 5])
    g.Mul(g.input, np.float32(factor), name="logits")
    return ir.from_proto(g.model(logits=["N", 5]))


@pytest.mark.parametrize(
    ("factor", "is_good", "is_acceptable", "images"),
    [(1.1, True, True, 100), (1.25, False, True, 100), (-5, False, False, 8)],
)
def test_a_graph_is_judged_on_every_image_unless_it_is_hopeless(factor, is_good, is_acceptable, images):
    batch = np.random.default_rng(0).standard_normal((100, 5), np.float32)
    verdict = Judge(scaled(1), batch, Comparison())(scaled(factor))
    assert (verdict.is_good, verdict.is_acceptable, verdict.images) == (is_good, is_acceptable, images)
    assert verdict.divergence == pytest.approx(divergence(batch[:images], factor * batch[:images]), rel=1e-3)
    assert verdict.agreement == (factor > 0)


def test_a_bad_start_does_not_condemn_a_graph_that_is_acceptable_on_the_whole():
    batch = np.random.default_rng(0).standard_normal((100, 5), np.float32)
    batch[8:] = 0
    assert divergence(batch[:8], 1.8 * batch[:8]) > 0.05 > 0.02 > divergence(batch, 1.8 * batch)
    assert Judge(scaled(1), batch, Comparison())(scaled(1.8)).is_acceptable


@pytest.mark.filterwarnings("ignore:invalid value")
def test_logits_that_are_not_numbers_are_unacceptable():
    verdict = Judge(scaled(1), np.eye(5, dtype=np.float32), Comparison())(scaled(np.nan))
    assert (verdict.agreement, verdict.divergence, verdict.is_acceptable) == (0, np.inf, False)


def test_a_search_rounds_each_layer_once_and_gives_the_graph_of_its_plan(monkeypatch):
    model, rounded, on_grid = ir.from_proto(classifier(with_a_fragile_layer)), [], weights.on_integer_grid
    monkeypatch.setattr(weights, "on_integer_grid", lambda *given: rounded.append(given[0]) or on_grid(*given))
    plan, converted = planned(model)
    assert "fragile" in plan.keep_float
    assert len(rounded) == sum(node.op_type in ("Conv", "MatMul") for node in model.graph)
    assert io.digest(converted) == io.digest(conversion.convert(model, plan))


@pytest.mark.parametrize("steps", [64, 127])
@pytest.mark.parametrize("target", ["cpu", "tensorrt"])
def test_the_weights_scales_are_those_that_the_quantiser_would_find(monkeypatch, target, steps):
    model = ir.from_proto(classifier(with_odd_layers))
    plan = replace(planned(model, target)[0], weight_steps=steps, keep_float=())
    ours, quantiser, withheld = io.digest(conversion.convert(model, plan)), quantization.QDQQuantizer, {}

    def unaided(*given, **named):
        withheld.update(named["extra_options"].pop("TensorQuantOverrides"))
        return quantiser(*given, **named)

    monkeypatch.setattr(quantization, "QDQQuantizer", unaided)
    assert io.digest(conversion.convert(model, plan)) == ours
    assert len(withheld) == 5
