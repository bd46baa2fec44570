"""How far scores move when images are not scaled as in calibration. OpenCV's scalers stand in for DeepStream's."""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import edgeood

SCALERS = {"nearest": cv2.INTER_NEAREST, "bilinear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC, "area": cv2.INTER_AREA}


def read_images(folder: Path, side: int) -> list[Image.Image]:
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    return [Image.open(path).convert("RGB").resize((side, side), Image.Resampling.BOX) for path in paths]


def scaled_by_pillow(images: list[Image.Image], size: tuple[int, int]) -> np.ndarray:
    return np.stack([np.asarray(image.resize(size, Image.Resampling.BICUBIC)) for image in images])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("calibration", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--sides", type=int, nargs=2, required=True, metavar=("IMAGE", "NETWORK"))
    given = parser.parse_args()

    side, size = given.sides[0], (given.sides[1], given.sides[1])
    test = read_images(given.test, side)
    with tempfile.TemporaryDirectory() as out:
        calibration = scaled_by_pillow(read_images(given.calibration, side), size)
        edgeood.export(given.model, calibration, out, size=size, resize=size, cache=False)
        detector = edgeood.load(out)
        expected = detector(scaled_by_pillow(test, size))
        print(f"{'Pillow':9} false alarms {expected.is_ood.mean():.2%}")
        for name, scaler in SCALERS.items():
            found = detector(np.stack([cv2.resize(np.asarray(image), size, interpolation=scaler) for image in test]))
            change = np.abs(found.ood_score - expected.ood_score).mean() / expected.ood_score.std()
            print(f"{name:9} false alarms {found.is_ood.mean():.2%}, scores move by {change:.2f} standard deviations")


if __name__ == "__main__":
    main()
