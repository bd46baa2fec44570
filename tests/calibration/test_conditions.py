"""Days and nights, further sites, and updates that would do harm."""

import shutil

import classless
import numpy as np
import pytest
from classless import RAW, SIDE, frames
from networks import HALF, outliers, pictures
from scipy import ndimage

import edgeood
from edgeood.calibration.artifact.loading import load_calibration


def nights(count, seed):
    """A few lamps in the dark, and a sensor's noise."""
    lamps = ndimage.gaussian_filter(np.random.default_rng(3).random((SIDE, SIDE)) ** 30, 1)[..., None]
    random = np.random.default_rng(seed)
    shown = 6 + lamps * [420, 300, 130] * random.uniform(0.85, 1.15, (count, 1, 1, 1))
    return (shown + random.normal(0, 1.5, shown.shape)).clip(0, 255).astype(np.uint8)


def covered(count, side=SIDE):
    random = np.random.default_rng(0)
    return random.normal(random.uniform(5, 25, (count, 1, 1, 1)), 1.5, (count, side, side, 3)).clip(0).astype(np.uint8)


def wet(shown):
    return (0.7 * ndimage.gaussian_filter(shown.astype(float), (0, 1.5, 1.5, 0)) + 45).astype(np.uint8)


def flagged(bundle, *sets):
    detector = edgeood.load(bundle, "cpu")
    return [detector(each).is_ood.mean() for each in sets]


@pytest.fixture(scope="module")
def source(save):
    return save(classless.detector())


@pytest.fixture(scope="module")
def by_day(export, source):
    return export(source, frames(120), **RAW)


@pytest.fixture
def camera(by_day, tmp_path):
    return shutil.copytree(by_day, tmp_path / "camera")


def assert_quiet_and_watchful(bundle):
    assert max(flagged(bundle, frames(200, seed=1), nights(200, seed=1))) < 0.12
    turned_by_night, turned = np.roll(nights(20, seed=2), 5, axis=2), frames(20, seed=2, shift=6)
    assert flagged(bundle, covered(20), turned, turned_by_night, wet(frames(20, seed=2))) == [1, 1, 1, 1]


@pytest.mark.parametrize("count", [10, 60])
def test_an_export_finds_the_nights_among_the_days(export, source, count):
    out = export(source, np.random.default_rng(0).permutation(np.concatenate([frames(120), nights(count, 0)])), **RAW)
    described = edgeood.inspect(out)
    assert (len(described.conditions), described.set_aside_images) == (2, 0)
    assert_quiet_and_watchful(out)


def test_an_update_takes_the_nights_and_leaves_the_days_scores_alone(by_day, camera):
    assert flagged(camera, nights(20, 1)) == [1]
    edgeood.update(camera, data=np.concatenate([nights(30, 0), frames(30, seed=5)]))
    assert len(edgeood.inspect(camera).conditions) == 2
    assert_quiet_and_watchful(camera)
    edgeood.update(by_day, camera, data=nights(30, 0))
    before, after = (edgeood.load(each)(frames(50, seed=1)).ood_score for each in (by_day, camera))
    np.testing.assert_allclose(after, before, atol=1e-3)


def test_the_drift_alarm_allows_for_the_condition_that_is_least_sure(camera):
    result = edgeood.update(camera, data=nights(12, 0))
    assert edgeood.Monitor(edgeood.load(camera)).rate == result.conditions[1]["false_alarm_range"][1] > 0.2
    assert result.false_alarm_range[1] < 0.12


def test_a_wet_lens_is_not_learned_unless_forced(camera, write_folder, command):
    folder, before = write_folder(wet(frames(40, seed=3))), (camera / "model.onnx").read_bytes()
    refused = command("update", camera, "--data", folder)
    assert (refused.exit_code, (camera / "model.onnx").read_bytes()) == (1, before)
    assert f"{folder}/0000.png" in refused.stderr
    assert "--force" in refused.stderr
    assert command("update", camera, "--data", folder, "--force").exit_code == 0
    assert flagged(camera, wet(frames(50, seed=4)))[0] < 0.2


def test_a_folder_of_moved_views_is_refused(camera):
    random = np.random.default_rng(0)
    moved = [ndimage.shift(each, (*random.integers(-8, 9, 2), 0), mode="reflect") for each in frames(150, seed=3)]
    with pytest.raises(edgeood.EdgeoodError, match="moved frames from 100%"):
        edgeood.update(camera, data=np.array(moved))


def test_a_quarter_of_covered_frames_is_set_aside(camera):
    result = edgeood.update(camera, data=np.concatenate([covered(10), frames(30, seed=3)]))
    assert result.set_aside == [f"row {each}" for each in range(10)]
    assert (len(result.conditions), flagged(camera, covered(20))) == (1, [1])


@pytest.fixture
def sorter(export, cnn):
    return export(cnn, pictures(600), unseen=True, **HALF)


def photographs(count, seed):
    random = np.random.default_rng(seed)
    fields = ndimage.zoom(random.normal(0, 1, (count, 4, 4, 3)), (1, 4, 4, 1), order=1)
    levels, contrasts = random.uniform(70, 170, (count, 1, 1, 3)), random.uniform(10, 50, (count, 1, 1, 1))
    return (levels + contrasts * fields + random.normal(0, 4, fields.shape)).clip(0, 255).astype(np.uint8)


def test_unrelated_images_are_refused(sorter):
    with pytest.raises(edgeood.EdgeoodError, match=r"would lower what is caught of .*: row 0, row 1"):
        edgeood.update(sorter, data=photographs(60, 0))


def test_more_images_of_the_same_site_make_no_condition_and_cost_nothing(sorter):
    (before,) = flagged(sorter, lookalikes := pictures(500, seed=4)[0][:, :, ::-1])
    result = edgeood.update(sorter, data=pictures(30, seed=1))
    assert [each["scenes"] for each in result.conditions] == [630]
    assert flagged(sorter, lookalikes)[0] > 0.9 * before > 0.3


def test_replace_gives_what_an_export_on_those_images_gives(sorter, export, cnn):
    dim = (pictures(80, seed=1)[0] * 0.5).astype(np.uint8)
    edgeood.update(sorter, reject=outliers(5))
    result = edgeood.update(sorter, data=dim, replace=True)
    found, expected = (edgeood.load(each)(dim[:20] + 3).ood_score for each in (sorter, export(cnn, dim, **HALF)))
    np.testing.assert_allclose(found, expected, atol=0.01)
    assert (result.images, result.rejected_examples, flagged(sorter, pictures(20)[0])) == (80, 0, [1])


def test_replace_works_on_a_graph_that_takes_bytes(export, cnn):
    out = export(cnn, pictures(40), input="uint8", outputs=["heatmap"], **HALF)
    edgeood.update(out, data=(dim := pictures(80, seed=1)[0] // 2), replace=True)
    assert flagged(out, pictures(200, seed=2)[0] // 2, 2 * dim) == [pytest.approx(0.05, abs=0.07), 1]


@pytest.mark.sweep
def test_rejecting_keeps_the_held_out_scores_and_every_earlier_example(export, cnn):
    out = export(cnn, pictures(2000), unseen=True, false_alarm_rate=0.001, **HALF)
    count = len(load_calibration(out / "calibration.npz").held_out)
    examples = [pictures(400, seed=seed)[0][:, :, ::-1] for seed in (1, 2)]
    for each in examples:
        edgeood.update(out, reject=each)
    assert len(load_calibration(out / "calibration.npz").held_out) == count > 1990
    assert edgeood.update(out, false_alarm_rate=0.001).rejected_examples == 800
    assert flagged(out, *examples) == [1, 1]
    assert flagged(out, pictures(3000, seed=3)[0])[0] < 0.006


def test_the_estimate_for_rejects_is_not_flattered_by_near_copies(sorter):
    random = np.random.default_rng(0)
    copies = random.permutation(pictures(10, seed=7)[0].repeat(8, axis=0)) + random.normal(0, 0.5, (80, 16, 16, 3))
    assert edgeood.update(sorter, reject=copies.clip(0, 255).round().astype(np.uint8)).rejects_caught < 0.4


def test_evaluate_notices_rejected_examples(sorter, caplog):
    edgeood.update(sorter, reject=outliers(8))
    assert edgeood.evaluate(sorter, pictures(30, seed=1), outliers(20)).ood[0].also_rejected == 8
    assert "8 of the 20 images in ood 1 were also given as examples to reject" in caplog.text
