import configparser
import json

import networks
import numpy as np
import pytest
from google.protobuf import text_format
from networks import HALF, pictures
from tritonclient.grpc import model_config_pb2

import edgeood


def triton_configuration(folder):
    return text_format.Parse((folder / "config.pbtxt").read_text("utf-8"), model_config_pb2.ModelConfig())


def signature(tensors):
    return [(each.name, model_config_pb2.DataType.Name(each.data_type), list(each.dims)) for each in tensors]


def test_triton_serves_the_graph(bundle, tmp_path, command):
    assert command("triton", bundle, "-o", tmp_path, "--name", "parts").exit_code == 0
    found = triton_configuration(tmp_path / "parts")
    assert (found.name, found.platform, found.max_batch_size) == ("parts", "onnxruntime_onnx", 32)
    assert found.HasField("dynamic_batching")
    assert signature(found.input) == [("image", "TYPE_FP32", [3, 16, 16])]
    assert signature(found.output) == [
        ("logits", "TYPE_FP32", [5]),
        ("ood_score", "TYPE_FP32", [1]),
        ("is_ood", "TYPE_BOOL", [1]),
    ]
    assert (tmp_path / "parts" / found.output[0].label_filename).read_text().split() == list("01234")
    assert networks.run(tmp_path / "parts/1/model.onnx", networks.inputs(2))["is_ood"].shape == (2, 1)


def test_triton_serves_the_engine_and_names_stay_text(export, save, tmp_path, command):
    odd = 'frame" } backend: "python" \\ é\n'
    g = networks.Graph(["N", 3, 16, 16], name=odd)
    g.Gemm(networks.cnn_embedding(g), g.normal(24, 5, fan_in=24), name="scores")
    out = export(save(g.model(scores=["N", 5])), pictures(20)[0], input="uint8", **HALF)
    edgeood.build(out, max_batch=8)
    command("triton", out, "-o", tmp_path)
    found = triton_configuration(tmp_path / "edgeood")
    assert (found.platform, found.backend, found.max_batch_size) == ("tensorrt_plan", "", 8)
    assert signature(found.input) == [(odd, "TYPE_UINT8", [16, 16, 3])]
    assert signature(found.output)[2] == ("is_ood", "TYPE_INT32", [1])
    assert (tmp_path / "edgeood/1/model.plan").read_bytes() == (out / "model.engine").read_bytes()


@pytest.mark.parametrize(("words", "message"), [(["--name", "../up"], "cannot name"), ([], "not empty")])
def test_triton_writes_nowhere_else_and_replaces_nothing(bundle, tmp_path, command, words, message):
    command("triton", bundle, "-o", tmp_path)
    assert message in command("triton", bundle, "-o", tmp_path, *words).stderr


@pytest.mark.parametrize("form", ["float32", "uint8"])
def test_deepstream_gets_a_graph_for_planar_pixels(export, cnn, tmp_path, command, form):
    frames = pictures(20)[0]
    out = export(cnn, frames, input=form, mean=[0.5, 0.45, 0.55], std=[0.5, 0.6, 0.4])
    folder = json.loads(command("deepstream", out, "-o", tmp_path / "ds", "--json").stdout)["folder"]
    settings = configparser.ConfigParser()
    settings.read(f"{folder}/nvinfer.txt")
    found = settings["property"]
    assert (found["infer-dims"], found["output-tensor-meta"], found["model-color-format"]) == ("3;16;16", "1", "0")
    fed = float(found["net-scale-factor"]) * frames.transpose(0, 3, 1, 2).astype(np.float32)
    scores = networks.run(f"{folder}/model.onnx", fed)["ood_score"][:, 0]
    np.testing.assert_allclose(scores, edgeood.load(out)(frames).ood_score, atol=1e-4)
    edgeood.build(folder)
    assert (tmp_path / "ds" / found["model-engine-file"]).exists()
