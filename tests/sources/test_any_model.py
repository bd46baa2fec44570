import json
import zipfile

import classless
import numpy as np
import onnx
import pytest
from classless import RAW, SIDE, frames, planes
from networks import Graph, classifier, cnn_embedding, pictures, run
from PIL import Image

import edgeood

MODELS = {
    "detector": classless.detector,
    "detector at batch 1": lambda: classless.detector(1),
    "detector with suppression": classless.suppressing_detector,
    "segmenter": classless.segmenter,
    "embedding": classless.embedder,
}
NORMAL, FRESH = frames(120), frames(200, seed=1)


@pytest.fixture(scope="module", params=MODELS)
def exported(request, export, save):
    model = MODELS[request.param]()
    return request.param.split()[0], model, export(save(model), NORMAL, **RAW)


@pytest.fixture(scope="module")
def source(save):
    return save(classless.detector())


@pytest.fixture(scope="module")
def out(export, source):
    return export(source, NORMAL, **RAW)


@pytest.mark.sweep
def test_the_kind_is_found_and_the_taps_are_in_the_backbone(exported):
    kind, _, out = exported
    described = edgeood.inspect(out)
    assert (described.kind, described.classes) == (kind, 0)
    assert described.taps[:3] == ("stage1", "stage2", "stage3")
    assert set(described.taps[3:]) <= {"vector"}


def test_its_own_outputs_come_first_and_stay_as_they_were(exported):
    _, model, out = exported
    for image in planes(FRESH[:3])[:, None]:
        ((name, own),), found = run(model, image).items(), run(out / "model.onnx", image)
        assert list(found) == [name, "ood_score", "is_ood", "reason", "cause"]
        np.testing.assert_allclose(found[name], own, atol=1e-5)
    for each, image in zip(edgeood.load(out, "cpu")(FRESH[:3]), planes(FRESH[:3]), strict=True):
        np.testing.assert_allclose(each.outputs[name], run(model, image[None])[name], atol=1e-5)


def test_faults_and_a_moved_camera_are_flagged_and_fresh_frames_are_not(exported):
    detector = edgeood.load(exported[2], "cpu")
    assert detector(FRESH).is_ood.mean() < 0.12
    some = FRESH[:20]
    covered, night, fog = np.full_like(some, 12), some // 12, some // 6 + 170
    for faulty in (covered, night, fog):
        assert detector(faulty).reason == ["poor image"] * 20
    assert detector(frames(20, seed=2, shift=6)).is_ood.all()


def test_a_large_passing_object_does_not_hide_a_moved_camera(export, source):
    def busy(count, **options):
        shown, random = frames(count, **options), np.random.default_rng(options["seed"])
        for each in shown:
            y, x = random.integers(SIDE - 12, size=2)
            each[y : y + 12, x : x + 12] = random.integers(0, 256, 3)
        return shown

    detector = edgeood.load(export(source, busy(150, seed=1), **RAW), "cpu")
    assert detector(busy(200, seed=2)).is_ood.mean() < 0.12
    assert detector(busy(30, seed=3, shift=2)).is_ood.mean() >= 0.9


def test_inputs_that_are_no_pictures(export, save):
    g = Graph(["N", 6, 40])
    cnn_embedding(g, depth=6, rank=1)
    signals = np.random.default_rng(0).standard_normal((300, 6, 40), np.float32)
    detector = edgeood.load(export(save(g.model(embedding=["N", 24])), signals[:100]), "cpu")
    assert detector(signals[100:]).is_ood.mean() < 0.12
    assert detector(3 * signals[100:]).is_ood.all()


@pytest.mark.sweep
def test_every_command_takes_such_a_bundle(exported, command, write_folder, tmp_path):
    out, fresh, moved = exported[2], write_folder(FRESH[:30]), write_folder(frames(30, seed=2, shift=6))
    (fresh / "broken.png").write_bytes(b"not a picture")
    rows = [json.loads(line) for line in command("predict", out, moved, "--json").stdout.splitlines()]
    assert [(row["is_ood"], row["label"], row["confidence"]) for row in rows] == [(True, None, None)] * 30
    assert command("predict", out, fresh).stdout.splitlines()[-1].startswith("error")
    assert len(command("predict", out, moved, "--csv").stdout.splitlines()) == 31
    assert "Classes" not in command("inspect", out).stdout

    page = tmp_path / "page.html"
    assert "by None class" not in command("evaluate", out, "--in", fresh, "--ood", moved, "--report", page).stdout
    assert edgeood.evaluate(out, fresh, moved).ood[0].detection_rate == 1
    assert edgeood.explain(out, moved, page).flagged == 30
    assert "things are not where they usually are" in page.read_text()
    assert edgeood.bench(out, batch_sizes=[2], seconds=0).results[0].runs

    edgeood.update(out, tmp_path / "both", data=moved, reject=FRESH[:6, ::-1], outputs=["heatmap"])
    both = edgeood.load(tmp_path / "both", "cpu")
    assert both(frames(50, seed=3, shift=6)).is_ood.mean() < 0.3
    assert both(FRESH[:6, ::-1]).is_ood.all()


@pytest.mark.sweep
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_reduced_precision_keeps_the_outputs_close(exported, export, save, precision):
    _, model, _ = exported
    detector = edgeood.load(export(save(model), NORMAL, precision=precision, **RAW), "cpu")
    ((name, exact),) = run(model, planes(FRESH[:1])).items()
    found = detector(FRESH[0]).outputs[name]
    if name != "boxes":  # of which rounding may keep others
        assert 0 < np.square(found - exact).mean() < 0.03 * exact.var()
    assert (found.dtype, detector.description.top1_agreement) == (np.float32, None)
    assert detector(FRESH).is_ood.mean() < 0.12
    assert detector(frames(20, seed=2, shift=6)).is_ood.all()


def test_a_saved_calibration_gives_the_same_scores(export, source, out):
    again = export(source, calibration=out / "calibration.npz", input="uint8")
    np.testing.assert_allclose(edgeood.load(again)(FRESH).ood_score, edgeood.load(out)(FRESH).ood_score, atol=1e-3)
    with pytest.raises(edgeood.EdgeoodError, match="made with --kind detector"):
        export(source, calibration=out / "calibration.npz", kind="classifier")


def test_a_monitor_counts_scenes_without_logits(out):
    detector = edgeood.load(out, "cpu")
    still, panning = edgeood.Monitor(detector), edgeood.Monitor(detector)
    noise = np.random.default_rng(0).normal(0, 2, (100, SIDE, SIDE, 3))
    still.update(detector((FRESH[0] + noise).clip(0, 255).astype(np.uint8)))
    events = panning.update(detector(np.concatenate([frames(1, shift=shift) for shift in range(2, 32, 2)])))
    assert (still.scenes, events[0].event, events[0].label) == (0, "start", None)
    assert panning.scenes >= 3


def test_methods_that_need_classes_say_so(export, source):
    with pytest.raises(edgeood.EdgeoodError, match=r"energy needs a classifier's classes(.|\n)*knn"):
        export(source, NORMAL, method="energy", **RAW)
    with pytest.raises(edgeood.EdgeoodError, match="--labels true needs"):
        export(source, NORMAL, labels="true", **RAW)
    ranked = edgeood.compare(source, NORMAL, FRESH, FRESH[:30] // 12, runtime="cpu", **RAW)
    usable = {"composite", "knn", "mahalanobis", "unit-mahalanobis", "mahalanobis-projection"}
    assert {each.method for each in ranked.methods} == usable
    assert "needs a classifier's classes" in ranked.not_applicable["msp"]


def test_an_option_overrides_the_kind(export, cnn, source, command, photos, tmp_path):
    printed = command(
        "export", cnn, "--data", photos, "--mean", 0.5, "--std", 0.5, "--kind", "embedding", "-o", tmp_path
    )
    assert "embedding; if that is wrong, give --kind" in printed.stdout
    assert list(edgeood.inspect(tmp_path).outputs) == ["scores", "ood_score", "is_ood", "reason", "cause"]
    with pytest.raises(edgeood.EdgeoodError, match="No output comes from one score per class"):
        export(source, NORMAL, kind="classifier", **RAW)


def test_a_fixed_batch_is_freed_where_it_can_be(export, save):
    freed, fixed = (
        export(save(each), NORMAL, **RAW) for each in (classless.detector(1), MODELS["detector with suppression"]())
    )
    assert run(freed / "model.onnx", planes(FRESH[:3]))["candidates"].shape == (3, 320, 7)
    assert edgeood.inspect(fixed).outputs["is_ood"] == [1, 1]
    found = edgeood.load(fixed, "cpu")(np.stack([FRESH[0], FRESH[0] * 0]))
    assert len(found["boxes"][0]) != len(found["boxes"][1])


def test_an_ultralytics_file_needs_no_options_and_its_bars_hide_no_fault(export, save):
    model, wide = classless.as_ultralytics(classless.detector(1)), frames(120, size=(18, SIDE))
    out = export(save(model), wide)
    detector, padded = edgeood.load(out, "cpu"), np.pad(wide[:2], [(0, 0), (7, 7), (0, 0), (0, 0)], constant_values=114)
    np.testing.assert_allclose(
        detector(wide[0])["candidates"], run(model, planes(padded[:1]))["candidates"][0], atol=1e-5
    )
    assert detector(wide[:20] // 12).reason == detector(wide[:20] // 6 + 170).reason == ["poor image"] * 20
    assert detector.description.self_test["covered"] == 1
    assert {each.key: each.value for each in onnx.load(out / "model.onnx").metadata_props}["task"] == "detect"


def test_letterbox_options(export, source):
    wide = frames(40, size=(16, SIDE))
    detector = edgeood.load(export(source, wide, pad_value=0, pad_after=True, **RAW), "cpu")
    padded = np.pad(wide[:1], [(0, 0), (0, 16), (0, 0), (0, 0)])
    np.testing.assert_allclose(detector(wide[:1])["candidates"], run(source, planes(padded))["candidates"], atol=1e-5)
    with pytest.raises(edgeood.EdgeoodError, match="fits the whole picture in"):
        export(source, wide, letterbox=True, crop=0.9, **RAW)


def test_an_ultralytics_classifier_takes_the_centre(export, save):
    model = classless.as_ultralytics(classifier(classes=3), "classify")
    next(each for each in model.metadata_props if each.key == "imgsz").value = "[16, 16]"
    detector, square = edgeood.load(export(save(model), pictures(40)[0]), "cpu"), pictures(1, seed=1)[0]
    result = detector(Image.fromarray(np.pad(square[0], [(0, 0), (4, 4), (0, 0)])))
    np.testing.assert_allclose(result.logits, run(model, planes(square))["scores"][0], atol=1e-4)
    assert result.label in "abc"


def test_an_ultralytics_checkpoint_gets_the_command_that_exports_it(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "my best.pt", "w") as archive:
        archive.writestr("best/data.pkl", b"\x80\x02cultralytics.nn.tasks\nDetectionModel\n.")
    with pytest.raises(edgeood.EdgeoodError, match=r"yolo export 'model=.*my best\.pt' format=onnx"):
        edgeood.inspect(path)


def test_triton_does_not_batch_what_takes_one_image(export, save, tmp_path):
    from google.protobuf import text_format
    from tritonclient.grpc import model_config_pb2

    edgeood.triton(export(save(classless.suppressing_detector()), NORMAL, **RAW), tmp_path)
    config = text_format.Parse((tmp_path / "edgeood/config.pbtxt").read_text(), model_config_pb2.ModelConfig())
    assert (config.max_batch_size, config.HasField("dynamic_batching")) == (0, False)
    shapes = {each.name: list(each.dims) for each in (*config.input, *config.output)}
    assert shapes == {
        "image": [1, 3, SIDE, SIDE],
        "boxes": [-1, 4],
        "ood_score": [1, 1],
        "is_ood": [1, 1],
        "reason": [1, 1],
        "cause": [1, 1],
    }


def test_deepstream_keeps_a_letterbox(export, source, tmp_path, caplog):
    edgeood.deepstream(export(source, NORMAL, letterbox=True, **RAW), tmp_path / "d")
    lines = (tmp_path / "d/nvinfer.txt").read_text().splitlines()
    assert {"maintain-aspect-ratio=1", "symmetric-padding=1"} <= set(lines)
    assert not any("labels" in each for each in lines)
    assert "--pad-value 0" in caplog.text


def test_an_engine_builds_unless_an_output_has_no_fixed_size(exported):
    pytest.importorskip("tensorrt_rtx")
    _, model, out = exported
    if model.graph.output[0].name == "boxes":
        with pytest.raises(edgeood.EdgeoodError, match="which boxes cannot have"):
            edgeood.build(out)
    else:
        assert edgeood.build(out).max_batch == 32
