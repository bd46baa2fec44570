"""TensorRT 8 ignores a graph's types. The score must be pinned to float32, and fail safely if it is not."""

from types import SimpleNamespace

import networks
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from networks import inputs
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from edgeood.precision.engine_form import engine_form, with_types
from edgeood.runtime.tensorrt import library as tensorrt_library
from edgeood.runtime.tensorrt.weak_typing import follow_graph_types
from edgeood.scores import METHODS


class Recorded:
    """A real layer that takes note of its pins, which a strongly typed TensorRT would refuse."""

    def __init__(self, layer):
        self.layer, self.precision, self.output_types = layer, None, {}
        self.set_output_type = self.output_types.__setitem__

    def __getattr__(self, name):
        return getattr(self.layer, name)


@pytest.fixture(scope="module")
def overflowing(save):
    """A network with layers of its own that must stay in float32."""
    g = networks.Graph(["N", 3, 16, 16])
    g.Gemm(g.Div(g.Relu(g.Mul(networks.cnn_embedding(g), 1e6)), 1e6), g.normal(24, 5, fan_in=1), name="scores")
    return save(g.model(scores=["N", 5]))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("family", "method"),
    [("cnn", "composite"), ("vit", "composite"), ("cnn", "gram"), ("cnn", "knn"), ("overflowing", "msp")],
)
def test_every_float32_layer_that_the_parser_makes_is_pinned(export, request, tmp_path, family, method):
    """The real parser makes the layers and, being strongly typed, also says which type each should have."""
    out = export(request.getfixturevalue(family), inputs(40), method=method, precision="fp16")
    model, trt = engine_form(ir.load(out / "model.onnx")), tensorrt_library.tensorrt()
    ir.save(model, tmp_path / "form.onnx")
    builder = trt.Builder(tensorrt_library.logger())
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, tensorrt_library.logger())
    assert parser.parse_from_file(str(tmp_path / "form.onnx"))
    layers = [Recorded(network.get_layer(index)) for index in range(network.num_layers)]

    weak = SimpleNamespace(float32=trt.float32, LayerType=trt.LayerType, BuilderFlag=SimpleNamespace())
    weak.BuilderFlag.FP16, weak.BuilderFlag.OBEY_PRECISION_CONSTRAINTS, flags = "fp16", "obey", []
    recorded = SimpleNamespace(num_layers=len(layers), get_layer=layers.__getitem__)
    follow_graph_types(weak, recorded, SimpleNamespace(set_flag=flags.append), with_types(model))

    assert flags == ["fp16", "obey"]
    pinned = []
    for layer in layers:
        tensors = [*map(layer.get_input, range(layer.num_inputs)), layer.get_output(0)]
        *takes, gives = [each.dtype for each in tensors if each is not None]
        if trt.float16 in (*takes, gives):
            assert layer.precision is None, layer.name
        elif layer.type != trt.LayerType.SHAPE:
            assert (layer.precision == trt.float32) == (trt.float32 in (takes or [gives])), layer.name
            assert (0 in layer.output_types) == (gives == trt.float32), layer.name
            pinned += [layer.name] if layer.precision else []
    assert set(pinned) - {node.name for node in model.graph}  # some have no node's name


def in_float16(model):
    """Every float tensor as float16, with constants clamped as TensorRT clamps them."""
    for each in model.graph.initializer:
        if each.data_type == TensorProto.FLOAT:
            clamped = numpy_helper.to_array(each).clip(-65504, 65504)
            each.CopyFrom(numpy_helper.from_array(clamped.astype(np.float16), each.name))
    for attribute in (each for node in model.graph.node if node.op_type == "Cast" for each in node.attribute):
        attribute.i = TensorProto.FLOAT16 if attribute.i == TensorProto.FLOAT else attribute.i
    return model


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("method", ["composite", "blend", "projection", "energy"])
def test_a_score_in_float16_does_not_flag_bright_frames(export, save, method):
    g = networks.Graph(["N", 3, 160, 160])
    small = g.AveragePool(g.Sub(g.input, 2.0), kernel_shape=[10, 10], strides=[10, 10])
    g.Gemm(networks.cnn_embedding(g, small), g.normal(24, 5, fan_in=24), name="scores")
    frames = inputs(64).repeat(10, axis=2).repeat(10, axis=3) + 2
    assert frames.sum(axis=(1, 2, 3)).min() > 65504
    path = export(save(g.model(scores=["N", 5])), frames[:60], method=method) / "model.onnx"
    batch = frames[60:]
    batch[0, 0, 0, 0] = np.nan
    expected = networks.run(path, batch)
    half = ReferenceEvaluator(in_float16(onnx.load(path)))
    scores, verdicts = half.run(["ood_score", "is_ood"], {"image": batch.astype(np.float16)})
    np.testing.assert_allclose(scores[1:], expected["ood_score"][1:], atol=0.1)
    np.testing.assert_array_equal(verdicts, expected["is_ood"])
    assert verdicts[0]
    assert not verdicts.all()


def swallowing(name, function):
    return type(name, (OpRun,), {"op_domain": "", "_run": lambda _, *values, **named: (function(*values, **named),)})


def reduction(function):
    return lambda x, axes, keepdims, **_: function.reduce(x, tuple(axes), keepdims=bool(keepdims))


# As CUDA's fminf and fmaxf do, these return the other operand where one is NaN.
SWALLOWING = [
    swallowing("Min", np.fmin),
    swallowing("Max", np.fmax),
    swallowing("Relu", lambda x: np.fmax(x, 0)),
    swallowing("ReduceMin", reduction(np.fmin)),
    swallowing("ReduceMax", reduction(np.fmax)),
    swallowing("GlobalMaxPool", lambda x: np.fmax.reduce(x, tuple(range(2, x.ndim)), keepdims=True)),
]


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("method", METHODS)
def test_a_nan_in_anything_that_the_score_reads_is_flagged_where_operators_swallow_it(export, vit, method):
    path = export(vit, inputs(40), method=method) / "model.onnx"
    graph = onnx.load(path).graph
    ours = [node for node in graph.node if node.name.startswith("edgeood/")]
    made = {name for node in ours for name in node.output} | {each.name for each in graph.initializer}
    read = list(dict.fromkeys(name for node in ours for name in node.input if name not in made))
    tensors = dict(zip(read, networks.tensors(path, inputs(2), read), strict=True))
    declared = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in read]
    alone = helper.make_graph(ours, "score", declared, graph.output[1:], graph.initializer)
    score = ReferenceEvaluator(
        helper.make_model(alone, opset_imports=[helper.make_opsetid("", 17)]), new_ops=SWALLOWING
    )
    assert len(read) > 1
    for name in read:
        spoiled = {each: array.astype(np.float32) for each, array in tensors.items()}
        spoiled[name][1].flat[0] = np.nan
        scores, verdicts, *_ = score.run(None, spoiled)
        assert (scores[0] < 1e30, scores[1], verdicts[1]) == (True, np.float32(1e38), True), name
