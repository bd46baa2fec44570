import gc
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import edgeood

NEVER_RUN = SimpleNamespace(name="cpu")


@pytest.fixture(scope="module")
def loaded(bundle):
    return edgeood.load(bundle, "cpu")


def results(flags, logits=None, scores=None):
    flags = np.array(flags, bool)[:, None]
    logits = np.eye(2)[np.arange(len(flags)) % 2] if logits is None else logits
    scores = flags * 2.0 if scores is None else np.array(scores)[:, None]
    return edgeood.Result({"logits": logits, "ood_score": scores, "is_ood": flags}, "abcdefgh")


def scenes(share, count, length, seed=0):
    """Each stays for `length` frames, with a little noise."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, 4, (count, 8)).repeat(length, 0) + random.normal(0, 0.05, (count * length, 8))
    return results((random.random(count) < share).repeat(length), logits)


def drift(events):
    return [each for each in events if each.event.startswith("drift")]


def test_an_episode_starts_and_ends_once_despite_flicker(loaded):
    flags = [int(each) for each in "0110" + "111" + "0100" + "1" + "000" + "0111"]
    scores = np.where(np.arange(len(flags)) == 11, 7.0, flags)
    monitor = edgeood.Monitor(loaded, start_after=3, end_after=3)
    frames = enumerate(results(flags, scores=scores))
    found = [(number, each) for number, result in frames for each in monitor.update(result, time=number / 10)]
    assert [(number, each.event, each.frame) for number, each in found] == [
        (6, "start", 4),
        (14, "end", 11),
        (18, "start", 16),
    ]
    assert found[1][1] == edgeood.Event("end", 11, 1.1, "unlike the calibration images", "b", 7.0, 5, 0.7)
    assert ([each.frame for each in monitor.finish()], monitor.finish(), monitor.episodes) == ([18], [], 2)


@pytest.mark.parametrize("length", [1, 30])
def test_drift_is_raised_by_a_rise_and_ends_after_it(loaded, length):
    monitor = edgeood.Monitor(loaded, rate=0.07)
    assert drift(monitor.update(scenes(0.05, 600, length))) == []
    (alarm,) = drift(monitor.update(scenes(0.5, 150, length, seed=1)))
    assert (alarm.event, monitor.drifting) == ("drift", True)
    assert alarm.share == pytest.approx(0.5, abs=0.25)
    assert [each.event for each in drift(monitor.update(scenes(0.05, 600, length, seed=2)))] == ["drift_end"]


def test_a_long_stop_on_a_flagged_view_is_an_episode_and_no_drift(loaded):
    monitor = edgeood.Monitor(loaded, rate=0.07)
    assert [each.event for each in monitor.update(scenes(1, 1, 5000))] == ["start"]
    assert monitor.scenes == 0


@pytest.mark.parametrize(("highest", "alarms"), [(0.25, 0), (0.06, 1)])
def test_drift_allows_for_the_error_of_the_calibrated_rate(loaded, highest, alarms):
    detector = edgeood.Detector(NEVER_RUN, replace(loaded.description, false_alarm_range=(0.01, highest)))
    assert len(drift(edgeood.Monitor(detector).update(scenes(0.2, 3000, 1)))) == alarms


def test_a_bundle_that_states_no_range_gets_one(loaded):
    old = replace(loaded.description, false_alarm_range=None, expected_false_alarm_rate=0.05, images=100)
    assert edgeood.Monitor(edgeood.Detector(NEVER_RUN, old)).rate == pytest.approx(
        0.1118, abs=0.002
    )  # Wilson's, 5 of 100


def test_a_changed_threshold_needs_a_rate(bundle):
    detector = edgeood.load(bundle)
    detector.threshold += 1
    with pytest.raises(edgeood.EdgeoodError, match="Give rate="):
        edgeood.Monitor(detector)
    with pytest.raises(edgeood.EdgeoodError, match="between 0 and 1"):
        edgeood.Monitor(detector, rate=5)


def test_its_memory_does_not_grow(loaded):
    monitor, stream, held = edgeood.Monitor(loaded), scenes(0.5, 500, 4), []
    tracemalloc.start()
    for _ in range(4):
        monitor.update(stream)
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] - held[1] < 10_000
