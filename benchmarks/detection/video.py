"""The false-alarm rate on fresh video, after calibrating at 5% on a video of the same kind.

Videos are H.264, made of real pictures with sensor noise. Each trial calibrates on other pictures. "As stills"
calibrates on the very same decoded frames as an array, where nothing tells that they are a video's.
"""

import logging
import tempfile
from functools import partial
from pathlib import Path

import av
import numpy as np

import edgeood
from benchmarks.common import heading, row
from benchmarks.footage import IMAGENET, arguments, exposed, faded, panned, pictures


def held(stills, view, random):
    return stills.repeat(random.geometric(1 / 12, len(stills)), axis=0)


def still(stills, view, random, *, sway=0.0):
    """One view throughout, whose light may sway."""
    count = 12 * len(stills)
    light = np.convolve(random.standard_normal(count + 99), np.ones(100) / 10, "valid")
    return view * (1 + sway * light).astype(np.float32).reshape(-1, 1, 1, 1)


KINDS = {
    "Cuts, 12 frames apart on average": held,
    "Pan, 16 frames a picture": lambda stills, view, random: panned(stills, 16),
    "Fade, 16 frames a picture": lambda stills, view, random: faded(stills, 16),
    "Still view": still,
    "Still view, light swaying by 5%": partial(still, sway=0.05),
}


def write(path, frames, quality=20):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", 25, options={"crf": str(quality), "g": "50"})
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        file.mux(stream.encode())
    return path


def trial(model, calibration, fresh, folder):
    """For the video and for its frames as stills: the scenes, the stated rate, the real one, and if it is in range."""
    with av.open(str(calibration)) as file:
        frames = np.array([each.to_ndarray(format="rgb24") for each in file.decode(video=0)])
    for data in (calibration, frames):
        made = edgeood.export(model, data, folder / "out", unseen=True, cache=False, runtime="cpu", **IMAGENET)
        rate = edgeood.load(folder / "out", "cpu")(fresh, every=3).is_ood.mean()
        yield made.scenes, 100 * made.expected_false_alarm_rate, 100 * rate, rate <= made.false_alarm_range[1]


def compression(model, data, inside, folder):
    """What a calibration on the pictures themselves makes of a stream of fresh ones."""
    random, chosen = np.random.default_rng(0), (data[:400], inside[:400])
    own, fresh = (exposed(each.repeat(3, axis=0), random) for each in chosen)
    videos = write(folder / "own.mp4", own, 28), write(folder / "fresh.mp4", fresh, 28)
    heading("Calibrated on", "Fresh frames flagged, %", "The same through H.264 at CRF 28")
    for name, given in (("The frames", own[::3]), ("Their H.264 video", videos[0])):
        edgeood.export(model, given, folder / "out", unseen=True, cache=False, runtime="cpu", **IMAGENET)
        detector = edgeood.load(folder / "out", "cpu")
        row(name, *(100 * detector(each).is_ood.mean() for each in (fresh, videos[1])))


def main():
    parser = arguments(__doc__)
    parser.add_argument("--pictures", type=int, default=60, help="in a calibration video")
    parser.add_argument("--trials", type=int, default=6)
    given = parser.parse_args()
    logging.getLogger("edgeood").setLevel(logging.ERROR)
    data, inside = pictures(given.data, given.size), pictures(given.inside, given.size)
    figures = ["Scenes", "Stated %", "Real %", "Not above the range"]
    heading("Video", *figures, *(f"As stills: {each}" for each in figures))
    with tempfile.TemporaryDirectory() as scratch:
        for name, make in KINDS.items():
            found, folder = [], Path(scratch)
            for seed in range(given.trials):
                random = np.random.default_rng(seed)
                chosen = random.choice(data, given.pictures, False), random.choice(inside, 200, False)
                videos = [
                    write(folder / f"{part}.mp4", exposed(make(stills, data[seed], random), random))
                    for part, stills in enumerate(chosen)
                ]
                found.append(list(trial(given.model, *videos, folder)))
            means = np.mean(found, axis=0).tolist()
            cells = [
                [round(each[0]), *each[1:3], f"{round(each[3] * given.trials)} of {given.trials}"] for each in means
            ]
            row(name, *cells[0], *cells[1])
        print()
        compression(given.model, data, inside, Path(scratch))


if __name__ == "__main__":
    main()
