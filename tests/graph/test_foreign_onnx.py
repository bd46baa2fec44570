import networks
import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import HALF, Graph, cnn_body, cnn_embedding, inputs, pictures, run
from onnxruntime import quantization

import edgeood
from edgeood.graph.core import io

SHAPE = ["N", 3, 16, 16]


def scores(g, x=None, classes=5, name="scores"):
    return g.Gemm(x or cnn_embedding(g), g.normal(24, classes, fan_in=24), g.normal(classes, fan_in=24), name=name)


def plain(shape=SHAPE, **options):
    g = Graph(shape, **options)
    scores(g)
    return g.model(scores=[shape[0], 5])


@pytest.fixture(scope="module")
def expected(detector, save):
    """What the plain network gives. Each variant below has the same weights."""
    return detector(save(plain()), pictures(40)[0], **HALF)(pictures(7, seed=1)[0])


@pytest.fixture
def same_as_plain(detector, save, expected):
    def check(model, atol=1e-3, score_atol=None, **options):
        found = detector(model if hasattr(model, "parent") else save(model), pictures(40)[0], **HALF | options)
        result = found(pictures(7, seed=1)[0])
        np.testing.assert_allclose(result.logits, expected.logits, atol=atol)
        np.testing.assert_allclose(result.ood_score, expected.ood_score, atol=score_atol or 10 * atol)
        return result

    return check


@pytest.mark.parametrize("squash", ["Softmax", "LogSoftmax"])
def test_a_final_softmax_is_kept_but_not_taken_for_the_logits(same_as_plain, squash):
    g = Graph(SHAPE)
    g.Identity(getattr(g, squash)(scores(g), axis=1), name="logits")
    model = g.model(logits=["N", 5])
    kept = same_as_plain(model).outputs["logits_network"]
    np.testing.assert_allclose(kept, run(model, inputs(7, seed=1))["logits"], atol=1e-5)


def test_channels_last_input(same_as_plain):
    g = Graph(["N", 16, 16, 3])
    scores(g, cnn_embedding(g, g.Transpose(g.input, perm=[0, 3, 1, 2])))
    same_as_plain(g.model(scores=["N", 5]))
    same_as_plain(g.model(scores=["N", 5]), input="uint8")


@pytest.mark.parametrize("form", ["float32", "uint8"])
def test_bgr_input(same_as_plain, form):
    g = Graph(SHAPE)
    unequal = g.Add(
        g.Mul(g.Gather(g.input, [2, 1, 0], axis=1), np.reshape([1, 0.5, 0.25], (3, 1, 1))),
        np.reshape([0, -0.2, 0.2], (3, 1, 1)),
    )
    scores(g, cnn_embedding(g, unequal))
    # The retakes' noise falls on other channels, which moves the fit a little.
    same_as_plain(
        g.model(scores=["N", 5]),
        score_atol=0.3,
        channel_order="bgr",
        mean=[0.5, 0.4, 0.6],
        std=[0.5, 0.25, 0.125],
        input=form,
    )


def test_a_model_that_takes_uint8(same_as_plain):
    g = Graph(["N", 16, 16, 3], dtype=np.uint8)
    x = g.Sub(g.Div(g.Cast(g.input, to=onnx.TensorProto.FLOAT), 127.5), 1.0)
    scores(g, cnn_embedding(g, g.Transpose(x, perm=[0, 3, 1, 2])))
    same_as_plain(g.model(scores=["N", 5]), mean=None, std=None)


def test_one_channel_input(detector, save):
    g = Graph(["N", 1, 16, 16])
    scores(g, cnn_embedding(g, depth=1))
    model, frames = g.model(scores=["N", 5]), pictures(20)[0]
    grey = np.round(frames @ [0.299, 0.587, 0.114])[:, None].astype(np.float32) / 127.5 - 1
    np.testing.assert_allclose(
        detector(save(model), frames, **HALF)(frames).logits, run(model, grey)["scores"], atol=2e-3
    )


def test_dynamic_height_and_width_need_a_size(same_as_plain, export, save):
    model = plain(["N", 3, "H", "W"])
    with pytest.raises(edgeood.EdgeoodError, match="Give --size"):
        export(save(model), pictures(20)[0], **HALF)
    same_as_plain(model, size=[16, 16])
    assert edgeood.load(export(save(model), inputs(20))).description.input.shape == (3, 16, 16)


def test_a_size_that_the_graph_cannot_take(export, cnn):
    with pytest.raises(edgeood.EdgeoodError, match=r"takes inputs of shape \[3, 16, 16\], not \[3, 32, 32\]"):
        export(cnn, pictures(20)[0], size=[32, 32], **HALF)


@pytest.mark.sweep
@pytest.mark.parametrize(("declared", "baked"), [(1, [1, -1]), (1, [1, 24]), (4, [4, 24]), ("N", [1, 24]), (1, None)])
def test_a_baked_batch_size(same_as_plain, declared, baked):
    g = Graph([declared, 3, 16, 16])
    x = g.GlobalAveragePool(cnn_body(g, g.input))
    scores(g, g.Reshape(x, baked) if baked else g.Flatten(x))
    same_as_plain(g.model(scores=[declared, 5]))


def test_a_transformer_with_a_baked_batch_size(detector, save):
    found = []
    for batch in (None, 1):
        g = Graph([batch or "N", 3, 16, 16])
        scores(g, networks.vit_embedding(g, batch))
        found.append(detector(save(g.model(scores=[batch or "N", 5])), inputs(30))(inputs(5, seed=1)).ood_score)
    np.testing.assert_allclose(*found, atol=1e-3)


def test_a_graph_that_mixes_images_is_refused(export, save):
    g = Graph(SHAPE)
    x = cnn_embedding(g)
    scores(g, g.Sub(x, g.Mul(g.ReduceMean(x, axes=[0]), 0.5)))
    with pytest.raises(edgeood.EdgeoodError, match="several at a time"):
        export(save(g.model(scores=["N", 5])), inputs(20))


@pytest.mark.sweep
@pytest.mark.parametrize("opset", [7, 9, 11, 13, 18, 21])
def test_other_opsets_become_17(same_as_plain, export, save, opset):
    same_as_plain(plain(opset=opset))
    assert edgeood.inspect(export(save(plain(opset=opset)), inputs(20)))["opset"] == 17


@pytest.mark.parametrize(("later", "opset"), [("Gelu", 17), ("wrapping Pad", 20)])
def test_a_later_operator_is_spelled_out_or_keeps_its_opset(export, save, later, opset):
    g = Graph(SHAPE, opset=20)
    x = cnn_body(g, g.input)
    x = g.Gelu(x) if later == "Gelu" else g.Pad(x, [0, 0, 1, 1] * 2, mode="wrap")
    scores(g, g.ReduceMax(x, [2, 3], keepdims=0))
    model = g.model(scores=["N", 5])
    out = export(save(onnx.shape_inference.infer_shapes(model)), inputs(20))
    assert edgeood.inspect(out)["opset"] == opset
    np.testing.assert_allclose(edgeood.load(out)(inputs(3)).logits, run(model, inputs(3))["scores"], atol=1e-4)


def test_initializers_listed_as_inputs(same_as_plain):
    model = plain(opset=9)
    model.ir_version = 3
    for weights in model.graph.initializer:
        model.graph.input.insert(0, onnx.helper.make_tensor_value_info(weights.name, weights.data_type, weights.dims))
    same_as_plain(model)


def test_a_float16_graph(same_as_plain, export, save):
    same_as_plain(plain(dtype=np.float16), atol=0.03)
    with pytest.raises(edgeood.EdgeoodError, match="already quantised or in float16"):
        export(save(plain(dtype=np.float16)), inputs(20), precision="int8")


@pytest.mark.sweep
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("method", ["blend", "gram"])
def test_an_already_quantised_graph(detector, cnn, tmp_path, form, method):
    class Reader(quantization.CalibrationDataReader):
        batches = iter([{"image": inputs(100)}])

        def get_next(self):
            return next(self.batches, None)

    path = tmp_path / "int8.onnx"
    kinds = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(cnn, path, Reader(), **kinds)
    found, fresh = detector(path, inputs(200), method=method), inputs(200, seed=1)
    assert (len(found.description.taps), found.description.target) == (5, "cpu")
    exact = onnxruntime.SessionOptions()  # without VNNI, the model as it came saturates
    exact.add_session_config_entry("session.x64quantprecision", "1")
    np.testing.assert_allclose(found(fresh).logits, run(networks.session(path, exact), fresh)["scores"], atol=0.1)
    assert found(fresh).is_ood.mean() < 0.12
    assert found(networks.normalised(networks.outliers(50))).is_ood.mean() > 0.9


def test_names_that_collide_with_ours_and_extra_outputs(same_as_plain):
    g = Graph(SHAPE)
    embedding = g.Identity(g.Identity(cnn_embedding(g), name="logits"), name="edgeood/constant_1")
    scores(g, embedding, name="is_ood")
    g.Relu(embedding, name="ood_score")
    model = g.model(ood_score=["N", 24], is_ood=["N", 5], stage1=["N", 8, 16, 16])
    outputs, own = same_as_plain(model).outputs, run(model, inputs(7, seed=1))
    np.testing.assert_allclose(outputs["ood_score_network"], own["ood_score"], atol=1e-5)
    np.testing.assert_allclose(outputs["stage1"], own["stage1"], atol=1e-5)


def test_two_heads_need_a_name(same_as_plain, export, save):
    g = Graph(SHAPE)
    scores(g)
    scores(g, "embedding", 3, "colour")
    model = g.model(colour=["N", 3], scores=["N", 5])
    with pytest.raises(edgeood.EdgeoodError, match=r"colour, scores\.\nName one with --logits"):
        export(save(model), inputs(20))
    same_as_plain(model, logits="scores")


def test_external_data_in_and_out(same_as_plain, tmp_path, monkeypatch):
    monkeypatch.setattr(io, "SINGLE_FILE_LIMIT", 1000)  # every graph now takes the path of one past 2 GB
    path, out = tmp_path / "big.onnx", tmp_path / "out"
    onnx.save(plain(opset=11), path, save_as_external_data=True, location="big.data")
    same_as_plain(path)
    for _ in range(2):
        edgeood.export(path, inputs(20), out)
    assert len(list(out.glob("*.data"))) == 1


@pytest.mark.parametrize("escape", ["parent", "absolute", "link"])
def test_external_data_cannot_lie_outside_the_models_folder(tmp_path, escape):
    (folder := tmp_path / "model").mkdir()
    onnx.save(plain(), folder / "m.onnx", save_as_external_data=True, location="m.data")
    outside = (folder / "m.data").rename(tmp_path / "m.data")
    (folder / "link.data").symlink_to(outside)
    model = onnx.load(folder / "m.onnx", load_external_data=False)
    for entry in (entry for each in model.graph.initializer for entry in each.external_data if entry.key == "location"):
        entry.value = {"parent": "../m.data", "absolute": str(outside), "link": "link.data"}[escape]
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(edgeood.EdgeoodError, match="in the model's folder"):
        edgeood.inspect(folder / "m.onnx")


@pytest.mark.parametrize("kept", [0, 2, 500, -1000])
def test_a_cut_model(cnn, tmp_path, kept):
    (tmp_path / "cut.onnx").write_bytes(cnn.read_bytes()[:kept])
    with pytest.raises(edgeood.EdgeoodError, match="not a whole ONNX model"):
        edgeood.inspect(tmp_path / "cut.onnx")


@pytest.mark.sweep
@pytest.mark.parametrize("method", ["blend", "projection", "gram", "react"])
@pytest.mark.parametrize("ending", ["logit", "sigmoid", "squeezed"])
def test_a_single_logit_is_two_classes(detector, save, cnn, ending, method):
    weights, bias = networks.head(cnn)
    found = []
    for columns in ([[-0.5, 0.5], [0.5, -0.5]], [[1.0], [-1.0]]):
        g = Graph(SHAPE)
        x = g.Gemm(cnn_embedding(g), weights[:, :2] @ columns, bias[:2] @ columns)
        single = len(columns[0]) == 1
        x = g.Sigmoid(x) if single and ending == "sigmoid" else x
        squeezed = single and ending == "squeezed"
        g.Identity(g.Squeeze(x, [1]) if squeezed else x, name="out")
        model = save(g.model(out=["N"] if squeezed else ["N", len(columns[0])]))
        found.append(detector(model, inputs(40, classes=2), classes=["no", "yes"], method=method)(inputs(10, seed=1)))
    two, one = found
    assert one.logits.shape == (10, 1)
    assert one.label == two.label
    assert set(one.label) == {"no", "yes"}
    np.testing.assert_allclose(one.confidence, two.confidence, atol=1e-5)
    np.testing.assert_allclose(one.ood_score, two.ood_score, atol=1e-3, rtol=1e-3)


def test_what_is_no_classifier_is_taken_for_what_it_is(save):
    g = Graph(SHAPE)
    cnn_embedding(g)
    g.conv("stage1", 8, 3, name="mask")
    g.Reshape(g.conv("stage3", 24, 6), [-1, 6, 16], name="found")
    cases = {"embedding": ["N", 24], "mask": ["N", 3, 16, 16], "found": ["N", 6, 16]}
    kinds = [edgeood.inspect(save(g.model(**{name: shape}))).kind for name, shape in cases.items()]
    assert kinds == ["embedding", "segmenter", "detector"]


LAYERS = ["conv", "down", "residual", "dense", "pool", "gate", "channels last", "split"]


@pytest.mark.sweep
@settings(max_examples=40)
@given(
    layers=st.lists(st.sampled_from(LAYERS), max_size=6),
    batch=st.sampled_from(["N", 1]),
    opset=st.sampled_from([11, 13, 17, 18]),
    softmax=st.booleans(),
    method=st.sampled_from(["blend", "projection", "cosine", "gram", "mahalanobis"]),
    seed=st.integers(0, 1000),
)
def test_fusing_never_changes_the_logits(detector, save, layers, batch, opset, softmax, method, seed):
    g = Graph([batch, 3, 16, 16], seed=seed, opset=opset)
    x, width = g.conv(g.input, 3, 4), 4
    for layer in layers:
        if layer in ("conv", "down"):
            x, width = g.Relu(g.conv(x, width, width + 2, 2 if layer == "down" else 1)), width + 2
        elif layer == "residual":
            x = g.Add(x, g.conv(g.Relu(x), width, width))
        elif layer == "dense":
            x, width = g.Concat(x, g.conv(x, width, 2), axis=1), width + 2
        elif layer == "pool":
            x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        elif layer == "gate":
            x = g.Mul(x, g.Sigmoid(g.conv(g.GlobalAveragePool(x), width, width, kernel=1)))
        elif layer == "channels last":
            x = g.Transpose(g.linear(g.Transpose(x, perm=[0, 2, 3, 1]), width, width), perm=[0, 3, 1, 2])
        else:
            halves = [f"{x} half {i}" for i in range(2)]
            g.nodes.append(
                onnx.helper.make_node("Split", [x], halves, axis=1, **{"num_outputs": 2} if opset > 17 else {})
            )
            x = g.Concat(g.Tanh(halves[1]), halves[0], axis=1)
    x = g.linear(g.Reshape(g.GlobalAveragePool(x), [-1 if batch == "N" else 1, width]), width, 3, name="raw")
    (g.Softmax if softmax else g.Identity)(x, name="out")
    model, fresh = g.model(out=[batch, 3]), inputs(3, seed=1)
    own = np.concatenate([networks.tensors(model, row[None], ["raw"])[0] for row in fresh])
    result = detector(save(model), inputs(20), method=method)(fresh)
    np.testing.assert_allclose(result.logits, own, atol=1e-4, rtol=1e-4)
    assert np.abs(result.ood_score).max() < 1e30


def test_taps_of_a_1d_cnn_an_mlp_and_a_linear_model(save):
    signal, table, linear = Graph(["N", 2, 32]), Graph(["N", 10]), Graph(["N", 24])
    scores(signal, cnn_embedding(signal, depth=2, rank=1))
    scores(table, table.Relu(table.linear(table.Relu(table.linear(table.input, 10, 12)), 12, 24)))
    scores(linear, linear.input)
    for g, widths in ((signal, [8, 16, 24, 24, 5]), (table, [12, 24, 5]), (linear, [24, 5])):
        assert [tap["width"] for tap in edgeood.inspect(save(g.model(scores=["N", 5])))["taps"]] == widths


def test_torchs_gelu_is_regrouped_so_that_onnxruntime_fuses_it(export, save, tmp_path):
    g = Graph(["N", 3, 16, 16])
    x = g.linear(networks.cnn_embedding(g), 24, 24)
    x = g.Mul(x, g.Mul(0.5, g.Add(g.Erf(g.Div(x, np.sqrt(2))), 1.0)))
    g.Gemm(x, g.normal(24, 5, fan_in=24), name="scores")
    model = g.model(scores=["N", 5])
    path = export(save(model), inputs(20)) / "model.onnx"
    found, expected = networks.run(path, inputs(3))["logits"], networks.run(model, inputs(3))["scores"]
    np.testing.assert_allclose(found, expected, atol=1e-5)

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(path, options)
    assert "Erf" not in {node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node}
