"""DeepStream does not run here. The probe is tested against a stand-in for pyds, which shows only its own logic."""

import configparser
import json
import runpy
import sys
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import networks
import numpy as np
import pytest
from networks import HALF, pictures
from places import ROOT

import edgeood
from edgeood import names

PROBE = ROOT / "export/deepstream/probe.py"
# NvBufSurfTransform_Inter and NvBufSurfTransform_Compute, in the order of nvbufsurftransform.h
GPU_FILTERS = ["nearest", "bilinear", "cubic", "super", "lanczos"]
HARDWARE = ["default", "gpu", "vic"]
TENSOR_META, OTHER_META = "tensor meta", "other meta"


def properties(path):
    settings = configparser.ConfigParser()
    settings.read_string(Path(path).read_text())
    return settings["property"]


@pytest.mark.parametrize("form", ["float32", "uint8"])
def test_both_configurations_fit_a_graph_for_planar_pixels(export, cnn, tmp_path, command, form):
    frames = pictures(20)[0]
    out = export(cnn, frames, input=form, mean=[0.5, 0.45, 0.55], std=[0.5, 0.6, 0.4])
    folder = json.loads(command("deepstream", out, "-o", tmp_path / "ds", "--json").stdout)["folder"]
    engine = edgeood.build(folder)
    for name in ("nvinfer.txt", "nvinfer_secondary.txt"):
        found = properties(f"{folder}/{name}")
        assert (found["infer-dims"], found["output-tensor-meta"], found["model-color-format"]) == ("3;16;16", "1", "0")
        fed = float(found["net-scale-factor"]) * frames.transpose(0, 3, 1, 2).astype(np.float32)
        scores = networks.run(f"{folder}/model.onnx", fed)["ood_score"][:, 0]
        np.testing.assert_allclose(scores, edgeood.load(out)(frames).ood_score, atol=1e-4)
        assert (tmp_path / "ds" / found["model-engine-file"]).exists()
        assert found.getint("batch-size") <= engine["max_batch"]


@pytest.mark.parametrize(
    ("interpolation", "expected"), [("bicubic", ["super", "bilinear"]), ("nearest", ["nearest", "nearest"])]
)
def test_scaling_follows_the_calibration(export, cnn, tmp_path, command, interpolation, expected):
    command("deepstream", export(cnn, pictures(20)[0], interpolation=interpolation, **HALF), "-o", tmp_path)
    both = [properties(tmp_path / name) for name in ("nvinfer.txt", "nvinfer_secondary.txt")]
    assert [GPU_FILTERS[found.getint("scaling-filter")] for found in both] == expected
    assert [HARDWARE[found.getint("scaling-compute-hw")] for found in both] == ["gpu", "gpu"]


def test_the_secondary_scores_another_models_objects_in_every_frame(bundle, tmp_path, command):
    assert "TensorRT-RTX" in command("deepstream", bundle, "-o", tmp_path).stdout
    primary, secondary = properties(tmp_path / "nvinfer.txt"), properties(tmp_path / "nvinfer_secondary.txt")
    assert (primary["process-mode"], secondary["process-mode"]) == ("1", "2")
    assert secondary["operate-on-gie-id"] != secondary["gie-unique-id"]
    assert (secondary["classifier-async-mode"], secondary["secondary-reinfer-interval"]) == ("0", "0")


@pytest.fixture
def probe(monkeypatch):
    """The probe's names, loaded with stand-ins for pyds and GStreamer."""
    castable = SimpleNamespace(cast=lambda data: data)
    stand_in_pyds = SimpleNamespace(
        **dict.fromkeys(["NvDsFrameMeta", "NvDsObjectMeta", "NvDsUserMeta", "NvDsInferTensorMeta"], castable),
        NvDsMetaType=SimpleNamespace(NVDSINFER_TENSOR_OUTPUT_META=TENSOR_META),
        gst_buffer_get_nvds_batch_meta=lambda address: StandInBuffer.batches[address],
        get_nvds_LayerInfo=lambda tensors, index: tensors.layers[index],
        get_ptr=lambda buffer: buffer.ctypes.data,
    )
    stand_in_gst = SimpleNamespace(PadProbeReturn=SimpleNamespace(OK="ok"))
    monkeypatch.setitem(sys.modules, "pyds", stand_in_pyds)
    monkeypatch.setitem(sys.modules, "gi", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "gi.repository", SimpleNamespace(Gst=stand_in_gst))
    monkeypatch.setattr(StandInBuffer, "batches", {}, raising=False)
    return SimpleNamespace(**runpy.run_path(str(PROBE)))


class StandInBuffer:
    def __init__(self, *frames):
        self.batches[hash(self)] = SimpleNamespace(frame_meta_list=linked(frames)) if frames else None


def linked(items):
    return SimpleNamespace(data=items[0], next=linked(items[1:])) if items else None


def tensor_meta(**outputs):
    """One image's outputs, typed as in an engine."""
    whole = ("is_ood", "is_accepted", "reason", "cause")
    arrays = {name: np.array(data, np.int32 if name in whole else np.float32) for name, data in outputs.items()}
    layers = [
        SimpleNamespace(
            layerName=name,
            buffer=array,
            inferDims=SimpleNamespace(numElements=array.size, numDims=array.ndim, d=array.shape),
        )
        for name, array in arrays.items()
    ]
    tensors = SimpleNamespace(num_output_layers=len(layers), layers=layers)
    return SimpleNamespace(base_meta=SimpleNamespace(meta_type=TENSOR_META), user_meta_data=tensors)


def frame(*metas, objects=()):
    return SimpleNamespace(source_id=3, frame_num=7, frame_user_meta_list=linked(metas), obj_meta_list=linked(objects))


def detected(number, *metas):
    return SimpleNamespace(object_id=number, obj_user_meta_list=linked(metas))


@pytest.mark.parametrize("logits", [5, 1])
def test_the_probe_agrees_with_the_library(probe, detector, save, logits):
    g = networks.Graph(["N", 3, 16, 16])
    weights, bias = networks.head(save(networks.classifier()))
    g.Gemm(networks.cnn_embedding(g), weights[:, :logits], bias[:logits], name="scores")
    inputs = np.concatenate([networks.inputs(10, seed=1), networks.normalised(networks.outliers(4))])
    inputs[-1] = np.nan
    expected = detector(save(g.model(scores=["N", logits])), networks.inputs(60))(inputs)
    assert {-1, 0, 1} <= set(expected.class_index)
    assert set(expected.is_ood) == {False, True}

    objects = [detected(number, tensor_meta(**each.outputs)) for number, each in enumerate(expected)]
    found = [verdict for _, _, verdict in probe.verdicts(StandInBuffer(frame(objects=objects)))]
    fields = attrgetter("class_index", "ood_score", "is_ood", "doubt", "is_accepted", "cause")
    assert list(map(fields, found)) == list(map(fields, expected))
    assert probe.CAUSES == names.CAUSES


def test_the_probe_prints_frames_and_objects_and_passes_over_other_metadata(probe, tmp_path, capsys):
    (tmp_path / "labels.txt").write_text("cat\nchien; é\n", "utf-8")
    foreign = [
        tensor_meta(logits=[9, 0], boxes=[1, 2]),
        SimpleNamespace(base_meta=SimpleNamespace(meta_type=OTHER_META)),
    ]
    buffer = StandInBuffer(
        frame(*foreign, tensor_meta(logits=[2, 1], ood_score=[-1.5], is_ood=[0], p_value=[0.5])),
        frame(
            objects=[
                detected(11, *foreign, tensor_meta(logits=[1, 2], ood_score=[4], is_ood=[1])),
                detected(12),
                detected(13, tensor_meta(logits=[1, 2], ood_score=[1e38], is_ood=[1])),
            ]
        ),
    )
    info = SimpleNamespace(get_buffer=lambda: buffer)
    assert probe.print_verdicts(None, info, probe.read_labels(tmp_path / "labels.txt")) == "ok"
    assert capsys.readouterr().out.splitlines() == [
        "source 3, frame 7, whole: familiar -1.5 cat",
        "source 3, frame 7, object 11: unfamiliar 4 chien; é",
        "source 3, frame 7, object 13: unfamiliar 1e+38 no class",
    ]
    probe.print_verdicts(None, info)
    assert "familiar -1.5 class 0" in capsys.readouterr().out


def test_a_buffer_without_metadata_has_no_verdicts(probe):
    assert list(probe.verdicts(StandInBuffer())) == []


def test_the_probe_reads_a_model_with_no_classes(probe):
    verdict = {"ood_score": [2], "is_ood": [1]}
    buffer = StandInBuffer(frame(tensor_meta(boxes=[1, 2], **verdict), tensor_meta(logits=np.eye(3), **verdict)))
    assert [each for _, _, each in probe.verdicts(buffer)] == [probe.Verdict(-1, 2, True, False, None, None)] * 2
