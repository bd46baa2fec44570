"""The drift alarm's false alarms and delay, on correlated streams of a real network's outputs.

The network scores a pool of frames once. A stream is a path through the pool, and the threshold sets the share of it
that is flagged. False alarms are counted at the worst case: a real rate at the very top of the calibrated range.
"Each frame" is the same alarm with every frame taken for a scene. The constants were chosen on the streams marked *.
"""

import logging
import tempfile
from functools import partial

import numpy as np
from scipy import signal

import edgeood
from benchmarks.common import heading, row
from benchmarks.footage import IMAGENET, arguments, exposed, faded, panned, pictures
from edgeood.monitoring.drift import DriftAlarm

RATE = 0.05
RAISED = (0.15, 0.5)
RETAKES, STEPS = 8, 16  # frames of one picture; and from one picture to the next


def retaken(lengths, random, frames, pool, *, between=0):
    """Pictures that each stay for a while. With `between`, one and the same empty view shows that long after each."""
    stays = np.maximum(lengths(random, frames), 1).astype(int)
    shown = random.integers(pool // RETAKES, size=frames)
    if between:
        stays[::2], shown[::2] = random.geometric(1 / between, len(stays[::2])), 0
    needed = np.searchsorted(np.cumsum(stays), frames) + 1
    path = shown[:needed].repeat(np.minimum(stays[:needed], frames))[:frames]
    return path * RETAKES + random.integers(RETAKES, size=frames)


def travelling(speed, random, frames, pool, *, sway=0.0):
    """Along the pool at a mean of `speed` steps a frame. With `sway`, it stops and turns back as well."""
    moves = speed + sway * signal.lfilter([np.sqrt(1 - 0.99**2)], [1, -0.99], random.standard_normal(frames))
    return (random.integers(pool) + np.cumsum(moves)).astype(int) % pool


def geometric(mean):
    return lambda random, count: random.geometric(1 / mean, count)


STREAMS = {
    "Independent frames *": ("held", partial(retaken, geometric(1))),
    "Cuts, 10 frames apart *": ("held", partial(retaken, geometric(10))),
    "Pan, 16 frames a picture *": ("panned", partial(travelling, 1)),
    "Cuts, 2 frames apart": ("held", partial(retaken, geometric(2))),
    "Cuts, 100 frames apart": ("held", partial(retaken, geometric(100))),
    "Cuts with long stops (Pareto 1.2)": ("held", partial(retaken, lambda random, n: 5 * (1 + random.pareto(1.2, n)))),
    "Belt: 10 frames an item, 30 empty": ("held", partial(retaken, geometric(10), between=30)),
    "Fade, 64 frames a picture": ("faded", partial(travelling, 0.25)),
    "Pan that stops and turns back": ("panned", partial(travelling, 0.5, sway=0.5)),
}


def results(pool, path, share):
    """The path's results, at the threshold that flags `share` of the pool."""
    scores = pool.ood_score
    flags = scores[path, None] > np.quantile(scores, 1 - share)
    outputs = {"logits": pool.logits[path], "ood_score": scores[path, None], "is_ood": flags}
    return edgeood.Result(outputs, list(map(str, range(pool.logits.shape[1]))))


def alarms_of_each_frame(flags):
    alarm, count = DriftAlarm(RATE), 0
    for flag in flags.tolist():
        was_raised = alarm.is_raised
        alarm.add(flag)
        count += alarm.is_raised and not was_raised
    return count


def delay(detector, pool, path, share, before):
    """The frames from the rise to the alarm, or infinity."""
    monitor = edgeood.Monitor(detector, rate=RATE)
    monitor.update(results(pool, path[:before], RATE))
    for first in range(before, len(path), 500):
        for event in monitor.update(results(pool, path[first : first + 500], share)):
            if event.event == "drift":
                return event.frame - before
    return np.inf


def measure(detector, pool, make, frames, trials):
    stream = results(pool, make(np.random.default_rng(0), frames, len(pool)), RATE)
    monitor = edgeood.Monitor(detector, rate=RATE)
    false = sum(each.event == "drift" for each in monitor.update(stream))
    length = frames / max(monitor.scenes, 1)
    delays = []
    for share in RAISED:
        before = round(100 * length)
        paths = (make(np.random.default_rng(1 + seed), 30 * before, len(pool)) for seed in range(trials))
        found = sorted(delay(detector, pool, path, share, before) for path in paths)
        delays.append(f"{found[trials // 2]:,} ({found[trials * 9 // 10 - 1]:,})")
    correlation = np.corrcoef(stream.ood_score[1:], stream.ood_score[:-1])[0, 1]
    return f"{correlation:.2f}", length, false, alarms_of_each_frame(stream.is_ood), *delays


def main():
    parser = arguments(__doc__)
    parser.add_argument("--frames", type=int, default=400_000, help="of each stream with no drift")
    parser.add_argument("--trials", type=int, default=20, help="for each delay")
    given = parser.parse_args()
    logging.getLogger("edgeood").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as out:
        edgeood.export(given.model, given.data, out, unseen=True, runtime="cpu", **IMAGENET)
        detector = edgeood.load(out, "cpu")
    stills, random = pictures(given.inside, given.size), np.random.default_rng(0)
    # The first is the belt's empty view, which must be an ordinary one.
    stills = np.roll(stills, -np.argsort(detector(stills.astype(np.uint8)).ood_score)[len(stills) // 4], axis=0)
    footage = {"held": stills.repeat(RETAKES, axis=0), "panned": panned(stills, STEPS), "faded": faded(stills, STEPS)}
    pools = {name: detector(exposed(frames, random)) for name, frames in footage.items()}
    delays = [f"Delay at {share:.0%}: median (90th percentile)" for share in RAISED]
    heading("Stream", "Correlation", "Frames a scene", "False alarms", "Each frame: false alarms", *delays)
    for name, (pool, make) in STREAMS.items():
        row(name, *measure(detector, pools[pool], make, given.frames, given.trials))


if __name__ == "__main__":
    main()
