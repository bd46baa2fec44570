"""Why an image was flagged: the reason, the heatmap as an output, and the page."""

import base64
import io
import re
import shutil

import networks
import numpy as np
import onnx
import pytest
from networks import HALF, normalised, pictures
from PIL import Image
from places import RELEASED

import edgeood

V1 = RELEASED / "v1"
FRESH = pictures(200, seed=50)[0]
DARK = FRESH[:20] // 20


def between_classes():
    """Halfway between two classes, with the usual grain."""
    frames = pictures(200, seed=51)[0].astype(float)
    means = [frames[each::5].mean(axis=0) for each in (0, 1)]
    return (frames[::5] + (means[1] - means[0]) / 2).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def bundle(export, cnn, photos):
    return export(cnn, photos, **HALF)


@pytest.fixture(scope="module")
def coded(export, cnn, photos):
    return export(cnn, photos, outputs=["reason", "heatmap"], **HALF)


def test_the_graph_gives_the_reason_of_every_flag(export, cnn):
    bundle = export(cnn, pictures(500), unseen=True, **HALF)
    grainy = (FRESH[:20] + np.random.default_rng(0).normal(0, 50, DARK.shape)).clip(0, 255).astype(np.uint8)
    batch = normalised(np.concatenate([DARK, grainy, FRESH]))
    batch[-1, 0, 0, 0] = np.nan
    found = networks.run(bundle / "model.onnx", batch)
    codes = found["reason"][:, 0]
    assert (codes.dtype, codes[-1]) == (np.int32, 5)
    np.testing.assert_array_equal(codes != 0, found["is_ood"][:, 0])
    assert (codes[:40] == 3).all()
    assert edgeood.load(bundle)(batch).reason[:1] == ["poor image"]
    assert [each.key for each in onnx.load(bundle / "model.onnx").metadata_props] == ["edgeood"]


def test_a_networks_own_reason_keeps_its_name(export, cnn, save):
    model = onnx.load(cnn)
    model.graph.node.append(onnx.helper.make_node("Relu", ["embedding"], ["reason"]))
    model.graph.output.append(onnx.helper.make_tensor_value_info("reason", 1, ["N", 24]))
    edgeood.update(out := export(save(model), FRESH, **HALF), false_alarm_rate=0.1)
    result = edgeood.load(out)(DARK)
    assert (result.outputs["reason"].shape, set(result.reason)) == ((20, 24), {"poor image"})


def test_a_class_name_cannot_pose_as_the_reasons_nodes(export, cnn):
    names = ["a", "b", "c", "d", "edgeood reason nodes zz"]
    assert edgeood.load(export(cnn, FRESH, classes=names, input="uint8", **HALF))(DARK[0]).reason == "poor image"


def test_a_reason_is_that_of_the_nearest_condition(coded, tmp_path):
    tint = (0.3, 0.4, 0.6)
    edgeood.update(coded, tmp_path, data=(pictures(60, seed=1)[0] * tint).astype(np.uint8), false_alarm_rate=0.3)
    frames = (between_classes() * tint).astype(np.uint8)
    assert "unlike its class" not in edgeood.load(coded)(frames).reason
    assert edgeood.load(tmp_path)(frames).reason.count("unlike its class") > len(frames) / 2


def patched(frames):
    frames = frames.copy()
    frames[:, 1:6, 10:15] = networks.outliers(len(frames))[:, :5, :5]
    return frames


def test_the_heatmap_output_peaks_on_a_patch_and_survives_saving(coded, export, cnn):
    maps = edgeood.load(coded)(patched(FRESH[:30])).heatmap
    rows, columns = np.unravel_index(maps.reshape(30, -1).argmax(axis=1), (16, 16))
    assert np.mean((rows < 6) & (columns >= 10)) >= 0.8
    again = export(cnn, calibration=coded / "calibration.npz", outputs=["heatmap"])
    np.testing.assert_allclose(edgeood.load(again)(patched(FRESH[:30])).heatmap, maps, atol=1e-4)


def test_a_heatmap_is_fitted_only_when_it_is_asked_for(bundle, coded, tmp_path, monkeypatch):
    assert not any(name.startswith("heatmap") for name in np.load(bundle / "calibration.npz"))
    edgeood.update(bundle, tmp_path / "here", outputs=["heatmap"])
    found, expected = (edgeood.load(each)(patched(FRESH[:9])).heatmap for each in (tmp_path / "here", coded))
    np.testing.assert_allclose(found, expected, atol=0.02)

    monkeypatch.setenv("EDGEOOD_CACHE", str(tmp_path / "another machine's"))
    with pytest.raises(edgeood.EdgeoodError, match="Give some normal ones with --data"):
        edgeood.update(bundle, tmp_path / "there", outputs=["heatmap"])
    for data, has_map in ((None, False), (FRESH, True)):
        edgeood.explain(bundle, DARK[:1], tmp_path / "why.html", data=data)
        assert ('class="overlay"' in (tmp_path / "why.html").read_text()) == has_map


def test_a_networks_own_heatmap_keeps_its_name(export, cnn, save, tmp_path):
    model = onnx.load(cnn)
    model.graph.node.append(onnx.helper.make_node("Relu", ["stage3"], ["heatmap"]))
    model.graph.output.append(onnx.helper.make_tensor_value_info("heatmap", 1, ["N", 24, 4, 4]))
    out = export(save(model), FRESH, **HALF)
    edgeood.update(out, false_alarm_rate=0.1)
    found, expected = (networks.run(each, normalised(DARK))["heatmap"] for each in (out / "model.onnx", model))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert edgeood.explain(out, DARK, tmp_path / "why.html").flagged == len(DARK)
    with pytest.raises(edgeood.EdgeoodError, match="named heatmap itself"):
        edgeood.update(out, outputs=["heatmap"])


def test_a_released_calibration_has_no_heatmap_and_says_so(tmp_path):
    with pytest.raises(edgeood.EdgeoodError, match="has no heatmap"):
        edgeood.update(V1 / "bundle", tmp_path, outputs=["heatmap"])


def test_the_page_has_each_image_its_map_its_reason_and_its_parts(bundle, write_folder, command, tmp_path):
    folder = write_folder([FRESH[0], DARK[0], patched(FRESH)[1]])
    shutil.move(folder / "0001.png", folder / "<script>dark.png")
    (folder / "broken.png").write_bytes(b"no image")
    assert "3 of 4 images flagged" in command("explain", bundle, folder, "-o", tmp_path / "why.html").stdout
    page = (tmp_path / "why.html").read_text()
    broken, dark, patch, normal = page.split("<section>")[1:]
    assert "<script>" not in page
    assert "not an image" in broken
    assert "Flagged: poor image" in dark
    assert "&lt;script&gt;dark.png" in dark
    assert "Darkness" in re.findall(r'<tr class="flagged">\s*<th>(\w+)', dark)
    assert "Accepted" in normal
    assert 'class="flagged"' not in normal
    score = float(re.search(r"Score</th>\s*<td>(.*?)<", normal)[1])
    assert score == pytest.approx(edgeood.load(bundle)(FRESH[0]).ood_score, abs=0.01)
    opacity = np.asarray(Image.open(io.BytesIO(base64.b64decode(re.search(r'png;base64,(.*?)"', patch)[1]))))[..., 3]
    assert opacity[1:6, 10:15].mean() > 3 * opacity[9:, :7].mean()


def test_a_page_of_many_images_shows_the_highest_scores(bundle, tmp_path):
    result = edgeood.explain(bundle, np.concatenate([FRESH, FRESH[:30] // 20]), tmp_path / "why.html")
    assert (result.images, result.shown) == (230, 200)
    assert (tmp_path / "why.html").read_text().count("Flagged: poor image") >= 30


def test_a_released_bundle_is_explained_too(tmp_path):
    frames = np.load(V1 / "scores.npz")["frames"]
    result = edgeood.explain(V1 / "bundle", frames, tmp_path / "why.html")
    assert result.flagged == edgeood.load(V1 / "bundle", "cpu")(frames).is_ood.sum()
    assert "There is no map" in (tmp_path / "why.html").read_text()


def test_a_users_own_file_is_not_replaced(bundle, tmp_path):
    (tmp_path / "notes.html").write_text("mine")
    with pytest.raises(edgeood.EdgeoodError, match="would be replaced"):
        edgeood.explain(bundle, FRESH[:1], tmp_path / "notes.html")
