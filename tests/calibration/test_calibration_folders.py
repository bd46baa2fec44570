"""The folders that users really calibrate on: training images, near copies, strangers and stray folders."""

import networks
import numpy as np
import pytest
from networks import HALF, normalised, pictures
from scipy import stats

import edgeood

NAMES = list("abcde")


def hard_pictures(count, seed):
    """The class is in the overall colour, and is mostly drowned by each picture's own detail."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 5
    colours = np.random.default_rng(7).uniform(-6, 6, (5, 1, 1, 3))
    return (128 + colours[labels] + random.normal(0, 30, (count, 16, 16, 3))).clip(0, 255).astype(np.uint8), labels


@pytest.fixture(scope="module")
def memoriser(save):
    """A head with more features than it had training images, so that it knows each by heart."""
    frames, labels = hard_pictures(200, seed=0)
    g = networks.Graph(["N", 3, 16, 16])
    g.Flatten(g.Relu(g.conv(g.input, 3, 6, stride=2)), name="embedding")
    (features,) = networks.tensors(g.model(embedding=["N", 384]), normalised(frames), ["embedding"])
    centre = features.mean(axis=0)
    weights = np.linalg.solve(
        (features - centre).T @ (features - centre) + np.eye(384), (features - centre).T @ np.eye(5)[labels] * 8
    )
    g.Gemm("embedding", weights, -centre @ weights, name="scores")
    return save(g.model(scores=["N", 5]))


@pytest.mark.sweep
@pytest.mark.parametrize("method", ["composite", "blend", "msp", "energy", "projection", "fdbd", "knn"])
def test_the_rate_holds_when_calibrated_on_the_training_images(detector, memoriser, method):
    found = detector(memoriser, hard_pictures(200, seed=0)[0], method=method, **HALF)
    assert "as for training images" in found.description.threshold_from
    assert found(hard_pictures(1000, seed=1)[0]).is_ood.mean() < 0.09


def test_training_images_would_break_it_and_unseen_ones_keep_their_rate(detector, memoriser):
    trained_on, unseen, fresh = (hard_pictures(count, seed)[0] for seed, count in enumerate((200, 600, 2000)))
    assert detector(memoriser, trained_on, method="msp", unseen=True, **HALF)(fresh).is_ood.mean() > 0.5
    found = detector(memoriser, unseen, method="msp", **HALF)
    assert found(fresh).is_ood.mean() == pytest.approx(0.05, abs=0.025)


@pytest.mark.parametrize("part", ["val", "Valid", "test"])
def test_the_threshold_comes_from_the_unseen_part(detector, memoriser, write_folder, part):
    (train, labels), (unseen, unseen_labels) = hard_pictures(200, seed=0), hard_pictures(39, seed=1)
    folders = [f"train/{NAMES[each]}" for each in labels] + [f"{part}/{NAMES[each]}" for each in unseen_labels]
    root = write_folder(np.concatenate([train, unseen]), folders)
    second_highest = np.sort(-networks.run(memoriser, normalised(unseen))["scores"].max(axis=1))[-2]
    for data in (root, [root / "train", root / part]):
        found = detector(memoriser, data, method="max-logit", classes=NAMES, **HALF).description
        assert (found.images, found.labels[:4], found.threshold_from) == (239, "true", "unseen images")
        assert found.threshold == pytest.approx(second_highest, abs=1e-4)


def test_a_class_may_be_named_train(detector, cnn, write_folder):
    names = ["train", "bus", "car", "tram", "van"]
    frames, labels = pictures(40)
    found = detector(cnn, write_folder(frames, [names[each] for each in labels]), classes=names, **HALF).description
    assert (found.labels[:4], found.classes_without_images) == ("true", ())


@pytest.mark.sweep
@pytest.mark.parametrize("method", ["composite", "knn", "mahalanobis"])
def test_near_copies_are_one_scene_in_any_order(detector, cnn, method):
    random = np.random.default_rng(0)
    copies = (pictures(60)[0].repeat(8, axis=0) + random.normal(0, 1.5, (480, 16, 16, 3))).clip(0, 255).round()
    for frames in (copies, random.permutation(copies)):
        found = detector(cnn, frames.astype(np.uint8), method=method, **HALF)
        assert 50 <= found.description.scenes <= 60  # two pictures of one class may be as near as copies
        assert found(pictures(1000, seed=1)[0]).is_ood.mean() < 0.1


@pytest.mark.parametrize("classes", [5, 30])
def test_tight_classes_are_not_taken_for_scenes(detector, save, classes):
    found = detector(save(networks.classifier(classes=classes)), pictures(300, classes=classes), **HALF).description
    assert found.scenes > 280


def test_the_range_of_the_rate_is_that_of_an_order_statistic(export, cnn, command):
    out = export(cnn, pictures(19)[0], false_alarm_rate=0.1, keep_strangers=True, **HALF)
    low, high = edgeood.inspect(out).false_alarm_range
    # The rate is under r if at least 2 of the 19 scores fall in the top r of all scores.
    assert stats.binom.sf(1, 19, [low, high]) == pytest.approx([0.025, 0.975])
    assert "1.3% to 26.0%" in command("inspect", out).stdout


@pytest.mark.sweep
@pytest.mark.parametrize("method", ["composite", "projection"])
def test_strangers_are_set_aside_and_named_unless_kept(cnn, write_folder, tmp_path, caplog, method):
    folder = write_folder(np.concatenate([pictures(190)[0], networks.outliers(10)]))
    result = edgeood.export(cnn, folder, tmp_path, method=method, **HALF)
    assert result.set_aside == [str(folder / f"{index:04}.png") for index in range(190, 200)]
    assert result.set_aside[0] in caplog.text
    assert result.threshold == pytest.approx(
        edgeood.export(cnn, pictures(190)[0], tmp_path, method=method, **HALF).threshold, abs=1e-4
    )
    assert b"0190.png" not in (tmp_path / "model.onnx").read_bytes() + (tmp_path / "calibration.npz").read_bytes()
    assert edgeood.export(cnn, folder, tmp_path, method=method, keep_strangers=True, **HALF).images == 200


@pytest.mark.sweep
@pytest.mark.parametrize(("folder", "classes"), [("unknown", NAMES), ("to sort", NAMES), ("Unknown", None)])
def test_a_folder_that_is_no_class_is_not_learned_as_normal(cnn, write_folder, tmp_path, caplog, folder, classes):
    frames, labels = pictures(100)
    root = write_folder(
        np.concatenate([frames, networks.outliers(60)]), [NAMES[each] for each in labels] + [folder] * 60
    )
    result = edgeood.export(cnn, root, tmp_path, classes=classes, **HALF)
    assert (result.images, result.set_aside_images, result.labels.startswith("true")) == (100, 60, True)
    assert repr(folder) in caplog.text
    assert edgeood.load(tmp_path)(networks.outliers(50, seed=1)).is_ood.all()
    assert edgeood.export(cnn, root, tmp_path, classes=classes, keep_strangers=True, **HALF).images == 160


def test_a_folder_that_is_set_aside_does_not_count_towards_the_rate(cnn, write_folder, tmp_path):
    frames, labels = pictures(10)
    folders = [NAMES[each] for each in labels] + ["unknown"] * 30
    root = write_folder(np.concatenate([frames, networks.outliers(30)]), folders)
    with pytest.raises(edgeood.EdgeoodError, match="10 different images cannot support"):
        edgeood.export(cnn, root, tmp_path, classes=NAMES, **HALF)


@pytest.mark.parametrize("order", [[0, 1, 2, 4, 5, 6, 7, 8, 9, 3], [1, 0, *range(2, 10)]])
def test_misnamed_classes_are_refused_and_named(export, save, order):
    frames, labels = pictures(200, classes=10)
    with pytest.raises(edgeood.EdgeoodError, match="class order is wrong: the model takes the images of '"):
        export(save(networks.classifier(classes=10)), (frames, np.array(order)[labels]), **HALF)


def test_a_wide_head_that_is_often_wrong_is_not_taken_for_chance(detector, save):
    g = networks.Graph(["N", 1000])
    g.Gemm(g.Relu(g.input), np.eye(1000), name="scores")
    random, labels = np.random.default_rng(0), np.arange(100) % 10
    predicted = np.where(np.arange(100) < 19, labels, random.integers(10, 1000, 100))
    data = (np.eye(1000)[predicted] * 5 + random.random((100, 1000)), labels)
    assert detector(save(g.model(scores=["N", 1000])), data, method="msp").description.labels.endswith("19.0%")


def test_igeood_does_not_invert_when_the_data_covers_few_classes(export, save):
    g = networks.Graph(["N", 1000])
    g.Gemm(g.Relu(g.input), np.eye(1000), name="scores")
    random = np.random.default_rng(0)
    sure = [np.eye(1000)[np.arange(100) % 10] * 10 + random.random((100, 1000)) for _ in range(2)]
    unsure = np.eye(1000)[random.integers(1000, size=100)] * 5 + random.random((100, 1000))
    out = export(save(g.model(scores=["N", 1000])), sure[0], method="igeood")
    assert edgeood.evaluate(out, sure[1], unsure).ood[0].auroc > 0.95


@pytest.mark.parametrize("classes", [2, 10])
def test_igeood_does_not_invert_when_the_data_has_one_class_of_which_the_model_is_unsure(export, save, classes):
    g = networks.Graph(["N", classes])
    g.Gemm(g.Relu(g.input), np.eye(classes), name="scores")
    random = np.random.default_rng(0)
    own = [np.eye(classes)[0] * 2 + random.random((100, classes)) for _ in range(2)]
    others = np.eye(classes)[random.integers(1, classes, size=100)] * 9 + random.random((100, classes))
    out = export(save(g.model(scores=["N", classes])), own[0], method="igeood")
    assert edgeood.evaluate(out, own[1], others).ood[0].auroc > 0.95
