"""The second verdict: whether a classifier's label can be acted on."""

import json

import networks
import numpy as np
import pytest
from networks import HALF, normalised, pictures
from scipy import stats
from scipy.special import softmax

import edgeood
from edgeood.calibration.artifact.loading import load_calibration
from edgeood.calibration.doubt.refusal import images_for_error, threshold_for_error

NAMES = list("abcde")


def noisy(count, seed):
    """Two classes lean toward each other, so the network errs on some."""
    (frames, labels), random = pictures(count, seed=seed), np.random.default_rng(seed)
    lean = random.uniform(0, 0.7, (count, 1, 1, 1)) * (labels < 2).reshape(-1, 1, 1, 1)
    means = np.array([pictures(500, seed=99)[0][each::5].mean(axis=0) for each in range(5)])
    return (frames + lean * (means[1 - labels % 2] - means[labels])).clip(0, 255).astype(np.uint8), labels


FRESH, LABELS = noisy(4000, 50)


@pytest.fixture(scope="module")
def taught(export, cnn):
    return export(cnn, noisy(2000, 0), unseen=True, classes=NAMES, **HALF)


def answers(bundle, frames=FRESH, labels=LABELS):
    result = edgeood.load(bundle, "cpu")(frames)
    return result, result.class_index == labels


@pytest.mark.parametrize(("options", "rate"), [({"false_alarm_rate": 0.05}, 0.1), ({"refusal_rate": 0.25}, 0.25)])
def test_the_refusal_rate_holds_and_counts_the_flags(taught, tmp_path, options, rate):
    described = edgeood.update(taught, tmp_path, **options)
    result, is_right = answers(tmp_path)
    assert np.mean(~result.is_accepted[is_right]) == pytest.approx(rate, rel=0.25)
    assert (described.refusal_rate, described.labelled_examples) == (rate, 2000)
    np.testing.assert_array_equal(result.is_accepted, ~result.is_ood & (result.doubt <= described.doubt_threshold))


def test_doubt_follows_its_definition(export, cnn):
    """With fewer examples than landmarks, it is plain kernel ridge regression, with a linear kernel added."""
    out = export(cnn, noisy(100, 0), unseen=True, keep_strangers=True, **HALF)
    embedding = load_calibration(out / "calibration.npz").fitted.doubt.embedding
    known, fresh = (
        networks.unit((np.hstack([each.mean(axis=(2, 3)) for each in maps]) - embedding.centre) @ embedding.matrix)
        for maps in (
            networks.tensors(cnn, normalised(x), networks.CNN_TAPS[:3]) for x in (noisy(100, 0)[0], FRESH[:50])
        )
    )

    def kernel(one, other):
        return np.exp(3 * (one @ other.T - 1)) + one @ other.T / 3

    evidence = kernel(fresh, known) @ np.linalg.solve(kernel(known, known) + 0.1 * np.eye(100), np.eye(5)[LABELS[:100]])
    p, trust = softmax(networks.run(cnn, normalised(FRESH[:50]))["scores"], axis=1), 20 / 24
    expected = 1 - trust * evidence[np.arange(50), p.argmax(axis=1)] - (1 - trust) * p.max(axis=1)
    np.testing.assert_allclose(edgeood.load(out)(FRESH[:50]).doubt, expected, atol=0.01)


def test_it_refuses_a_confident_mistake_that_the_softmax_accepts(export, cnn):
    """Mirrored, one class looks to the network like itself, but the labels say that it is another."""

    def with_twins(count, seed):
        frames, labels = pictures(count, seed=seed)
        is_twin = (labels == 2) & (np.arange(count) % 20 < 5)
        return np.where(is_twin.reshape(-1, 1, 1, 1), frames[:, :, ::-1], frames), np.where(is_twin, 3, labels)

    result, is_right = answers(export(cnn, with_twins(1000, 0), unseen=True, **HALF), *with_twins(1000, 1))
    by_softmax = result.confidence >= np.quantile(result.confidence[is_right], 0.1)
    assert (np.sum(~is_right) > 30, by_softmax[~is_right].mean() > 0.2) == (True, True)
    assert result.is_accepted[~is_right].mean() < 0.05


def test_without_labels_the_rate_holds_for_all_answers_and_it_says_so(cnn, write_folder, command, tmp_path):
    words = ["export", cnn, "--data", write_folder(noisy(600, 0)[0]), "--mean", 0.5, "--std", 0.5, "--unseen"]
    assert "doubt is fitted on no labels" in command(*words, "-o", tmp_path).stdout
    assert np.mean(~answers(tmp_path)[0].is_accepted) == pytest.approx(0.1, abs=0.04)


def test_the_rate_holds_at_a_further_site(taught, tmp_path):
    edgeood.update(taught, tmp_path, data=(noisy(150, 3)[0] * (0.5, 0.6, 0.85)).astype(np.uint8))
    for frames in (FRESH, (FRESH * (0.5, 0.6, 0.85)).astype(np.uint8)):
        result, is_right = answers(tmp_path, frames)
        assert np.mean(~result.is_accepted[is_right]) < 0.15


def test_an_update_with_class_folders_teaches_it(export, cnn, write_folder):
    out, (frames, labels) = export(cnn, noisy(100, 0)[0], unseen=True, classes=NAMES, **HALF), noisy(800, 1)
    with pytest.raises(edgeood.EdgeoodError, match=r"takes at least 46 labelled images .* There are 0"):
        edgeood.update(out, max_error=0.1)
    result = edgeood.update(out, data=write_folder(frames, [NAMES[each] for each in labels]), max_error=0.04)
    found, is_right = answers(out)
    assert (result.labelled_examples, result.max_error, result.refusal_rate) == (800, 0.04, None)
    assert np.mean(~is_right[found.is_accepted]) < 0.04 < np.mean(~is_right[~found.is_ood])
    assert found.is_accepted.mean() > 0.6
    assert edgeood.update(out, refusal_rate=0.2).max_error is None


def test_the_bound_on_the_error_holds_in_95_of_100_calibrations_and_is_not_idle():
    """A doubt of d is wrong with probability d², so the error under a threshold t is t² / 3."""
    random, errors = np.random.default_rng(0), []
    for _ in range(1000):
        doubts = random.random(1000)
        errors.append(threshold_for_error(doubts, random.random(1000) < doubts**2, 0.1) ** 2 / 3)
    assert np.mean(np.array(errors) > 0.1) <= 0.05
    assert np.median(errors) > 0.06


@pytest.mark.parametrize("error", [0.2, 0.05, 0.01])
def test_the_number_of_images_that_it_asks_for_is_the_least_that_can_do(error):
    count = images_for_error(error)
    assert stats.binom.cdf(0, count, error) <= 0.05 / np.ceil(np.log2(count + 1))
    assert threshold_for_error(np.arange(count), np.zeros(count, bool), error) == count - 1
    with pytest.raises(edgeood.EdgeoodError, match=f"at least {count} labelled"):
        threshold_for_error(np.arange(count - 1), np.zeros(count - 1, bool), error)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_error": 0.05}, "was not trained on"),
        ({"max_error": 0.05, "refusal_rate": 0.1}, "either"),
        ({"refusal_rate": 0.01}, "cannot be under the false-alarm rate"),
        ({"refusal_rate": 2}, "between 0 and 1"),
        ({"refusal_rate": 0.1, "kind": "embedding"}, "need a classifier"),
    ],
)
def test_goals_that_cannot_be_met_are_refused(export, cnn, options, message):
    with pytest.raises(edgeood.EdgeoodError, match=message):
        export(cnn, noisy(200, 0), **options, **HALF)


def test_a_bound_that_the_model_cannot_reach_says_what_it_can():
    with pytest.raises(edgeood.EdgeoodError, match=r"vouch for 5\d\.\d% at best"):
        threshold_for_error(np.arange(400.0), np.arange(400) % 2 == 0, 0.1)


def test_a_saved_calibration_takes_another_goal(taught, export, cnn):
    again = export(cnn, calibration=taught / "calibration.npz", max_error=0.03)
    result, is_right = answers(again)
    np.testing.assert_allclose(result.doubt, answers(taught)[0].doubt, atol=1e-4)
    assert np.mean(~is_right[result.is_accepted]) < 0.03


@pytest.mark.sweep
@pytest.mark.parametrize("classes", [2, 300])
def test_it_works_for_few_classes_and_for_many(export, save, classes):
    out = export(save(networks.classifier(classes=classes)), pictures(1200, classes=classes), unseen=True, **HALF)
    result, is_right = answers(out, *pictures(2000, classes=classes, seed=1))
    assert 0.03 < np.mean(~result.is_accepted[is_right]) < 0.14


def test_what_is_unreadable_or_not_finite_is_not_accepted(taught, tmp_path):
    batch = normalised(FRESH[:2])
    batch[0, 0, 0, 0] = np.nan
    found = networks.run(taught / "model.onnx", batch)
    assert (found["doubt"][0, 0], found["is_accepted"][0, 0], found["doubt"][1, 0] < 2) == (
        np.float32(1e38),
        False,
        True,
    )
    (tmp_path / "broken.png").write_bytes(b"no image")
    assert edgeood.load(taught)([tmp_path / "broken.png", FRESH[2]]).is_accepted.tolist()[0] is False


def test_a_detectors_own_threshold_moves_what_it_accepts(taught):
    detector = edgeood.load(taught)
    detector.threshold = -5
    assert not detector(FRESH[:20]).is_accepted.any()


@pytest.mark.sweep
def test_predict_explain_and_evaluate_show_it(taught, write_folder, command, tmp_path):
    result, is_right = answers(taught, FRESH[:300], LABELS[:300])
    folder = write_folder(FRESH[:300], [NAMES[each] for each in LABELS[:300]])
    rows = [json.loads(line) for line in command("predict", taught, folder, "--json").stdout.splitlines()]
    assert sum(row["is_accepted"] for row in rows) == result.is_accepted.sum()
    assert command("predict", taught, folder).stdout.count("unsure (best guess") == np.sum(
        ~result.is_accepted & ~result.is_ood
    )
    command("explain", taught, folder, "-o", tmp_path / "why.html")
    assert "Refused: the label is in doubt" in (page := (tmp_path / "why.html").read_text())
    assert "The evidence favours <b>a</b>" in page

    satsumas = write_folder(pictures(100, seed=8)[0][2::5], ["satsuma"] * 20)
    found = edgeood.evaluate(taught, folder, satsumas, report=tmp_path / "report.html").acceptance
    assert found.edgeood.wrong_among_accepted == pytest.approx(np.mean(~is_right[result.is_accepted]))
    assert (
        found.softmax.right_refused
        == found.edgeood.right_refused
        == pytest.approx(np.mean(~result.is_accepted[is_right]))
    )
    assert list(found.confusions[0].values())[:3] == ["satsuma", "c", False]
    assert "Error against coverage" in (tmp_path / "report.html").read_text()
    lines = command("evaluate", taught, "--in", folder, "--ood", satsumas).stdout.splitlines()
    assert lines[2].startswith("Right answers refused")
    assert any("untaught satsuma taken for c" in each for each in lines)
