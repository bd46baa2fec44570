"""The default's principle: tail probabilities, equal shares of the rate, and a rate that holds when it is low."""

from types import SimpleNamespace

import numpy as np
import pytest
from networks import HALF, outliers, pictures
from scipy import stats

import edgeood
from edgeood.calibration.held_out.conformal import threshold_for
from edgeood.calibration.held_out.samples import NormalImages, Sample, Samples
from edgeood.calibration.threshold.combining import fit_combined, parts_given
from edgeood.scores.core.parts import Check
from edgeood.scores.verdict.conditions import Appearance
from edgeood.scores.verdict.tails import fit_tail, ramps

CHECKS = [Check(name, "", 1, (name,)) for name in "ab"]


def surprise(values, knots):
    starts, slopes = ramps(knots)
    return np.maximum(values[:, None] - starts, 0) @ slopes


@pytest.mark.parametrize("distribution", [stats.norm(), stats.expon(), stats.lognorm(0.7), stats.uniform()])
def test_a_surprise_is_minus_the_log_of_the_tail_probability(distribution):
    knots, shares = fit_tail(distribution.rvs(20_000, random_state=0), 1e-9), np.array([0.5, 0.2, 0.05, 0.01, 0.002])
    np.testing.assert_allclose(surprise(distribution.isf(shares), knots), -np.log(shares), atol=0.4)


def test_a_tail_from_few_values_holds_beyond_them_on_average():
    random = np.random.default_rng(0)
    grid = np.linspace(0, 8, 2000)
    limits = [
        np.interp(-np.log(0.02), surprise(grid, fit_tail(random.normal(size=30), 1e-9)), grid) for _ in range(300)
    ]
    assert 0.4 * 0.02 < stats.norm.sf(limits).mean() < 1.5 * 0.02


def test_a_surprise_has_no_ceiling_even_where_all_values_are_equal():
    assert (np.diff(surprise(np.array([1.0, 1.1, 2, 1e6]), fit_tail(np.ones(50), 0.1))) > 0.5).all()


def varied(count, seed):
    """One in fifty is dim, which gives the checks on appearance a heavy tail."""
    frames, labels = pictures(count, seed=seed)
    light = np.where(np.arange(count) % 51, 1, np.random.default_rng(seed).uniform(0.45, 1, count))
    return (frames * light.reshape(-1, 1, 1, 1)).astype(np.uint8), labels


@pytest.fixture(scope="module")
def large(export, cnn):
    return export(cnn, varied(12_000, 0), unseen=True, keep_strangers=True, **HALF)


FRESH = varied(40_000, 1)[0]


@pytest.mark.sweep
@pytest.mark.parametrize("rate", [0.05, 0.01, 0.002])
def test_the_rate_holds_from_both_sides(large, tmp_path, rate):
    edgeood.update(large, tmp_path, false_alarm_rate=rate)
    assert 0.6 * rate < edgeood.load(tmp_path)(FRESH).is_ood.mean() < 1.5 * rate


def test_a_heavy_tail_in_one_check_does_not_blind_the_others():
    """Ten of a thousand images are wildly odd in the second check. At 0.5%, the first keeps its own limit."""
    score, random = SimpleNamespace(has_guards=True, measures=(), checks=CHECKS), np.random.default_rng(0)
    held_out = {name: random.normal(size=1000) for name in "ab"}
    held_out["b"][:10] = random.uniform(50, 500, 10)
    samples = Samples((NormalImages(Appearance({}, None), held_out, Sample(), {}, 0),), {})
    fitted, (scores,) = fit_combined(score, {}, samples)
    threshold, grid = threshold_for(np.sort(scores)[::-1], 0.005, is_surprise=True), np.linspace(0, 10, 1001)
    first = parts_given({"a": grid, "b": 0 * grid}, fitted.conditions[0], CHECKS)[:, 0]
    assert grid[first > threshold][0] == pytest.approx(stats.norm.isf(0.0025), abs=0.5)


@pytest.mark.sweep
def test_the_trade_is_smooth(large):
    detector = edgeood.load(large)
    rates = [np.mean(detector(FRESH[:10_000]).ood_score > each) for each in np.arange(1.0, 5.5)]
    np.testing.assert_allclose(np.divide(rates[:-1], rates[1:]), np.e, rtol=0.35)


@pytest.mark.sweep
def test_images_that_were_set_aside_count_in_the_printed_rate(cnn, tmp_path):
    def with_outliers(count, seed):
        return np.concatenate([pictures(count, seed=seed)[0], outliers(count // 100, seed)])

    result = edgeood.export(cnn, with_outliers(2000, 0), tmp_path, false_alarm_rate=0.001, unseen=True, **HALF)
    detector, (low, high) = edgeood.load(tmp_path), result.false_alarm_range
    assert result.set_aside_images == 20
    assert detector(with_outliers(10_000, 1)).is_ood.mean() == pytest.approx(result.expected_false_alarm_rate, rel=0.3)
    assert detector(with_outliers(10_000, 1)).is_ood.mean() < high < 0.02
    assert low < 0.001
