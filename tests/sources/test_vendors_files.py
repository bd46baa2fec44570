"""Models as vendors' tools write them."""

import classless
import networks
import numpy as np
import onnx
import pytest
from classless import RAW, SIDE, frames, planes
from networks import HALF, SIZE, Graph, cnn_body, cnn_embedding
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

import edgeood
from edgeood.graph.core import io
from edgeood.precision.engine_form import engine_form

NAMES = ["ant", "bee", "cat", "dog", "eel"]
PICTURES, LABELS = networks.pictures(60)


def typed(model, **kinds):
    for each in model.graph.output:
        each.type.tensor_type.elem_type = kinds.get(each.name, TensorProto.FLOAT)
    return model


def anomaly_model(summed_up, names, *, with_maps=True):
    g, (score, label, heat, mask) = Graph(["N", 3, SIDE, SIDE]), names
    g.Resize(g.conv(cnn_body(g, g.input), 24, 1, kernel=1), "", np.array([1.0, 1, 4, 4]), name=heat)
    g.Identity(summed_up(g, heat), name=score)
    g.Greater(score, 0.5, name=label)
    g.Greater(heat, 0.5, name=mask)
    maps = dict.fromkeys([heat, mask] * with_maps, ("N", 1, SIDE, SIDE))
    return typed(
        g.model(**dict.fromkeys([score, label], ("N", 1)), **maps), **dict.fromkeys([label, mask], TensorProto.BOOL)
    )


ANOMALIB = ("pred_score", "pred_label", "anomaly_map", "pred_mask")
SUMS = {
    "maximum": lambda g, heat: g.Flatten(g.GlobalMaxPool(heat)),
    "sigmoid of the maximum": lambda g, heat: g.Sigmoid(g.Flatten(g.GlobalMaxPool(heat))),
    "head": lambda g, _: g.Sigmoid(g.linear(g.Flatten(g.GlobalAveragePool("stage3")), 24, 1)),
}


@pytest.mark.parametrize(
    ("summed_up", "names", "with_maps"),
    [
        ("maximum", "abcd", True),
        ("sigmoid of the maximum", "abcd", True),
        ("head", ANOMALIB, True),
        ("maximum", "abcd", False),
    ],
)
def test_an_anomaly_model_keeps_its_outputs_and_has_no_label(detector, save, summed_up, names, with_maps):
    model = anomaly_model(SUMS[summed_up], names, with_maps=with_maps)
    result = detector(save(model), frames(40), **RAW)(frames(3, seed=1))
    assert (result.label, result.logits) == ([None] * 3, None)
    for name, expected in networks.run(model, planes(frames(3, seed=1))).items():
        np.testing.assert_allclose(result[name], expected, atol=1e-4)


def test_a_binary_classifier_with_a_map_beside_it_is_still_one(save):
    assert edgeood.inspect(save(anomaly_model(SUMS["head"], "abcd"))).kind == "classifier"


def stating_its_pixels(order, pixel_range, low, high):
    """The tests' classifier, behind layers that expect such pixels, and before a ZipMap."""
    g = Graph(["N", 3, SIZE, SIZE], name="data")
    unit = g.Div(g.Sub(g.Gather(g.input, [2, 1, 0] if order == "Bgr8" else [0, 1, 2], axis=1), low), high - low)
    g.Sub(g.Mul(unit, 2.0), 1.0, name="image")
    front = onnx.compose.add_prefix(g.model(image=["N", 3, SIZE, SIZE]), "front/")
    model = onnx.compose.merge_models(front, networks.classifier(), [("front/image", "image")])
    model.graph.node.append(helper.make_node("Softmax", ["scores"], ["shares"]))
    model.graph.node.append(
        helper.make_node("ZipMap", ["shares"], ["loss"], domain="ai.onnx.ml", classlabels_strings=NAMES)
    )
    scores = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    model.graph.output[0].CopyFrom(helper.make_value_info("loss", helper.make_sequence_type_proto(scores)))
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    helper.set_model_props(model, {"Image.BitmapPixelFormat": order, "image.nominalpixelrange": pixel_range})
    return model


@pytest.mark.parametrize(
    "stated",
    [
        ("Bgr8", "NominalRange_0_255", 0.0, 255.0),
        ("Rgb8", "Normalized_0_1", 0.0, 1.0),
        ("Bgr8", "Normalized_1_1", -1.0, 1.0),
        ("Rgb8", "NominalRange_16_235", 16.0, 235.0),
    ],
    ids=str,
)
def test_a_graph_that_states_its_pixels_and_classes_needs_no_option(detector, save, cnn, stated):
    result = detector(save(stating_its_pixels(*stated)), PICTURES)(PICTURES)
    expected = networks.run(cnn, networks.normalised(PICTURES))["scores"]
    np.testing.assert_allclose(result.logits, expected, atol=2e-3)
    assert result.label == [NAMES[each] for each in expected.argmax(axis=1)]


def test_an_option_against_the_graphs_word_wins_with_a_warning(save, caplog):
    model = save(stating_its_pixels("Bgr8", "NominalRange_0_255", 0.0, 255.0))
    steps = edgeood.inspect(model, std=1).input["preprocessing"]
    assert (steps["std"], steps["channels"]) == ((1, 1, 1), "bgr")
    assert "metadata states --std 0.003922" in caplog.text


@pytest.mark.parametrize("form", ["CategoryMapper", "Gather", "metadata"])
def test_class_names_are_read_wherever_the_graph_has_them(detector, save, form):
    model = networks.classifier()
    if form == "metadata":
        helper.set_model_props(model, {"id2label": '{"4": "eel", "0": "ant", "1": "bee", "2": "cat", "3": "dog"}'})
    else:
        table = {"cats_int64s": [4, 3, 2, 1, 0], "cats_strings": NAMES[::-1], "domain": "ai.onnx.ml"}
        operands, attributes = (["top"], table) if form == "CategoryMapper" else (["table", "top"], {})
        model.graph.initializer.append(numpy_helper.from_array(np.array(NAMES, object), "table"))
        model.graph.node.append(helper.make_node("ArgMax", ["scores"], ["top"], axis=1))
        model.graph.node.append(helper.make_node(form, operands, ["name"], **attributes))
        model.graph.output.append(helper.make_tensor_value_info("name", TensorProto.STRING, ["N", 1]))
        model.opset_import.add(domain="ai.onnx.ml", version=1)
    assert list(detector(save(model), PICTURES, **HALF).description.classes.names) == NAMES


def like_yunet(g):
    """Tables with a row for each anchor, and no batch axis."""
    body = cnn_body(g, g.input)
    rows = [g.Reshape(g.Transpose(g.conv(body, 24, width), perm=[0, 2, 3, 1]), [-1, width]) for width in (14, 2, 1)]
    g.Identity(rows[0], name="loc"), g.Softmax(rows[1], name="conf"), g.Sigmoid(rows[2], name="iou")
    return g.model(loc=[64, 14], conf=[64, 2], iou=[64, 1])


def like_fastestdet(g):
    """One coarse map, joined from three heads."""
    body = g.MaxPool(cnn_body(g, g.input), kernel_shape=[4, 4], strides=[4, 4])
    classes = g.Transpose(g.Softmax(g.Transpose(g.conv(body, 24, 5), perm=[0, 3, 2, 1])), perm=[0, 3, 2, 1])
    g.Concat(g.Sigmoid(g.conv(body, 24, 1)), g.conv(body, 24, 4), classes, axis=1, name="758")
    return g.model(**{"758": [1, 10, 2, 2]})


def like_inceptions_body(g):
    body = g.MaxPool(cnn_body(g, g.input), kernel_shape=[4, 4], strides=[4, 4])
    g.Concat(*(g.Relu(g.conv(body, 24, 5)) for _ in range(2)), axis=1, name="map")
    return g.model(map=[1, 10, 2, 2])


@pytest.mark.parametrize(
    ("make", "kind"), [(like_yunet, "detector"), (like_fastestdet, "detector"), (like_inceptions_body, "embedding")]
)
def test_detectors_are_told_from_backbones(export, save, make, kind):
    assert edgeood.inspect(export(save(make(Graph([1, 3, SIDE, SIDE]))), frames(40), **RAW)).kind == kind


def test_a_loop_over_the_images_before_a_detector_only_prepares_them(detector, save):
    body = onnx.parser.parse_graph(
        "body (int64 row, bool go) => (bool more, uint8[?, ?, 3] one) {one = Gather(image, row) more = Identity(go)}"
    )
    g = Graph([1, SIDE, SIDE, 3], dtype=np.uint8)
    stacked = g.Loop(g.Gather(g.Shape(g.input), np.int64(0)), np.array(True), body=body)
    g.input = g.Div(g.Transpose(g.Cast(stacked, to=TensorProto.FLOAT), perm=[0, 3, 1, 2]), 255.0)
    classless._candidates(g, 1)
    model = g.model(candidates=[1, 320, 7])
    found = detector(save(model), frames(40))
    assert found.description.taps == ("stage1", "stage2", "stage3")
    np.testing.assert_allclose(found(frames(1))["candidates"], networks.run(model, frames(1))["candidates"], atol=1e-5)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_statically_quantised_matmul_and_add_is_a_linear_head(export, save, tmp_path, form):
    from edgeood.graph.anatomy import find_anatomy
    from edgeood.options import ModelOptions
    from edgeood.sources.source import load_source

    g = Graph(["N", 3, SIZE, SIZE])
    g.linear(cnn_embedding(g), 24, 5, name="scores")
    batches = iter([{"image": networks.normalised(PICTURES)}])
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(batches, None)})
    quantization.quantize_static(
        save(g.model(scores=["N", 5])), path := tmp_path / "int8.onnx", reader(), quantization.QuantFormat[form]
    )
    head = find_anatomy(load_source(path, ModelOptions()).network).head
    for found, stored in zip((head.weights, head.bias), g.weights[-2:], strict=True):
        np.testing.assert_allclose(found, numpy_helper.to_array(stored), atol=0.01)
    assert edgeood.inspect(export(path, PICTURES, method="react", **HALF)).method == "react"


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("my model.tflite", "tf2onnx.convert --tflite '{0}/my model.tflite' --output '{0}/my model.onnx'"),
        ("best.h5", "tf2onnx.convert --keras {0}/best.h5 --output {0}/best.onnx"),
        ("best.keras", 'format="onnx")\' {0}/best.keras {0}/best.onnx'),
        ("saved_model.pb", "tf2onnx.convert --saved-model {0} --output"),
    ],
)
def test_another_frameworks_file_gets_the_command_that_converts_it(tmp_path, name, command):
    (tmp_path / name).touch()
    with pytest.raises(edgeood.EdgeoodError) as refusal:
        edgeood.export(tmp_path / name, PICTURES, tmp_path / "out")
    assert command.format(tmp_path) in str(refusal.value)


def test_a_hugging_face_checkpoint_with_no_processor_takes_the_options(detector, tmp_path):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    configuration = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], num_labels=3)
    (model := transformers.ResNetForImageClassification(configuration).eval()).save_pretrained(tmp_path)
    found = detector(f"hf:{tmp_path}", PICTURES, size=SIZE, **HALF)(PICTURES[:2])
    expected = model(torch.tensor(networks.normalised(PICTURES[:2]))).logits.detach()
    np.testing.assert_allclose(found.logits, expected, atol=1e-4)


@pytest.fixture(scope="module")
def semantic(export, save):
    g = Graph(["N", 3, SIDE, SIDE])
    top = g.ArgMax(g.conv(cnn_body(g, g.input), 24, 4), axis=1, name="wide")
    g.Squeeze(g.Cast(top, to=TensorProto.UINT8), [1], name="narrow")
    g.Greater(top, 0, name="mask")
    model = g.model(wide=["N", 1, 8, 8], narrow=["N", 8, 8], mask=["N", 1, 8, 8])
    kinds = {"wide": TensorProto.INT64, "narrow": TensorProto.UINT8, "mask": TensorProto.BOOL}
    return export(save(typed(model, **kinds)), frames(40), **RAW)


def test_an_engine_has_only_the_types_that_tensorrt_8_and_older_deepstreams_take(semantic):
    io.save(engine_form(io.load(semantic / "model.onnx")), path := semantic / "for an engine")
    casts = [node.attribute[0].i for node in onnx.load(path).graph.node if node.op_type == "Cast"]
    assert TensorProto.UINT8 not in casts
    found, expected = (networks.run(each, planes(frames(2))) for each in (path, semantic / "model.onnx"))
    assert {each.dtype.name for each in found.values()} == {"float32", "int32"}
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values)


def test_results_have_the_graphs_own_types_on_a_stand_in_gpu(stand_in, semantic):
    edgeood.build(semantic)
    found, expected = (edgeood.load(semantic, each)(frames(2)).outputs for each in ("tensorrt", "cpu"))
    assert {name: each.dtype for name, each in found.items()} == {name: each.dtype for name, each in expected.items()}
