import networks
import numpy as np
import pytest
from networks import inputs, normalised, pictures

import edgeood
from edgeood.scores import METHODS


@pytest.mark.sweep
@pytest.mark.parametrize("method", METHODS)
def test_the_false_alarm_rate_holds_on_fresh_images(detector, cnn, method):
    found = detector(cnn, inputs(1000), method=method, false_alarm_rate=0.1)
    # The threshold's and the test's sampling errors come to 0.012 together.
    assert found(inputs(2000, seed=1)).is_ood.mean() == pytest.approx(0.1, abs=0.036)


@pytest.mark.sweep
@pytest.mark.parametrize("method", ["composite", "blend", "projection", "cosine", "gram", "mahalanobis"])
@pytest.mark.parametrize("each_class", [1, 2, 4])
def test_it_is_not_exceeded_with_few_images_a_class(detector, save, method, each_class):
    model = save(networks.classifier(classes=40))
    fresh, rates = inputs(800, classes=40, seed=50), []
    for seed in range(4):
        frames, labels = pictures(40 * each_class, classes=40, seed=seed)
        rates.append(
            detector(model, (normalised(frames), labels), method=method, false_alarm_rate=0.1)(fresh).is_ood.mean()
        )
    assert np.mean(rates) < 0.1 + 2 * np.sqrt(0.09 / (4 * 40 * each_class))


@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_copies_and_bursts_of_frames_do_not_tighten_it(detector, cnn, jitter):
    batch = np.repeat(inputs(100), 10, axis=0)
    batch += jitter * np.random.default_rng(0).standard_normal(batch.shape, np.float32)
    assert detector(cnn, batch, method="knn")(inputs(1000, seed=1)).is_ood.mean() < 0.11


def test_too_few_images_says_how_many_it_takes(export, cnn):
    with pytest.raises(edgeood.EdgeoodError, match=r"18 calibration images .* 5%: that takes at least 19"):
        export(cnn, inputs(18))
    with pytest.raises(edgeood.EdgeoodError, match="at least 999"):
        export(cnn, inputs(100), false_alarm_rate=0.001)
    assert edgeood.load(export(cnn, inputs(19))).description.expected_false_alarm_rate == 0.05


def test_identical_images_count_once(export, cnn):
    with pytest.raises(edgeood.EdgeoodError, match="1 different image cannot"):
        export(cnn, np.repeat(inputs(1), 50, axis=0))


def test_one_class_is_enough(detector, cnn):
    frames, labels = pictures(500)
    fresh, fresh_labels = pictures(500, seed=1)
    flagged = detector(cnn, normalised(frames[labels == 2]))(normalised(fresh)).is_ood
    assert flagged[fresh_labels == 2].mean() < 0.15
    assert flagged[fresh_labels != 2].mean() > 0.95


@pytest.mark.parametrize("count", [200, 3000])
def test_the_p_value_is_the_rank_among_calibration_scores(detector, cnn, count):
    # The largest logit needs no fitting, so its held-out scores are simply its scores.
    known, fresh = (-networks.run(cnn, batch)["scores"].max(axis=1) for batch in (inputs(count), inputs(500, seed=1)))
    expected = (1 + (known >= fresh[:, None]).sum(axis=1)) / (count + 1)
    result = detector(cnn, inputs(count), method="max-logit", unseen=True, outputs=["p_value"])(inputs(500, seed=1))
    np.testing.assert_allclose(result.p_value, expected, rtol=0.01, atol=1 / count)
    np.testing.assert_array_equal(result.is_ood, result.p_value <= 0.05)


@pytest.mark.parametrize("rate", [0, 1, 5, float("nan")])
def test_a_rate_must_be_a_share(export, cnn, rate):
    with pytest.raises(edgeood.EdgeoodError, match="between 0 and 1"):
        export(cnn, inputs(20), false_alarm_rate=rate)
