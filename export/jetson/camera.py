"""Score a camera's frames, or record some to calibrate on."""

import argparse
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from time import time_ns

import cv2
import numpy as np

import edgeood


def frames(source: str) -> Iterator[np.ndarray]:
    """BGR frames, as OpenCV gives them."""
    camera = cv2.VideoCapture(int(source) if source.isdigit() else source)
    if not camera.isOpened():
        raise SystemExit(f"Cannot open the camera {source}")
    while (frame := camera.read()[1]) is not None:
        yield frame


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", nargs="?", default="out")
    parser.add_argument("--source", default="0", help="a camera's number, a video file or a GStreamer pipeline")
    parser.add_argument("--record", type=Path, metavar="DIR", help="save every tenth frame here instead of scoring")
    parser.add_argument("--count", type=int, default=500, help="of frames to save")
    given = parser.parse_args()

    if given.record:
        given.record.mkdir(parents=True, exist_ok=True)
        for frame in islice(frames(given.source), 0, 10 * given.count, 10):
            # Lossless, since JPEG's artefacts would be in the calibration and not in the live frames.
            if not cv2.imwrite(str(given.record / f"{time_ns()}.png"), frame):
                raise SystemExit(f"Cannot write to {given.record}")
        return

    detector = edgeood.load(given.bundle)
    print(f"Running on {detector.runtime}")
    for frame in frames(given.source):
        result = detector(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
        print("unfamiliar" if result.is_ood else result.label, f"{result.ood_score:.2f}")


if __name__ == "__main__":
    main()
