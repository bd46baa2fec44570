"""False alarms, faults caught and overhead for models with no classifier.

A fixed camera is made up: one of --views as the background, a few of --things pasted on, drifting light, a slight
shake and a sensor's noise. Each folder of --photographs stands for a camera that sees something new in every frame.
`segmenter` as a model is torchvision's LR-ASPP with timm's MobileNetV3 weights as its backbone, and an untrained head.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import edgeood
from benchmarks.cases import faults
from benchmarks.common import MOBILENET, heading, row
from benchmarks.footage import exposed
from edgeood.data.datasets.folders import find_images

WIDTH, HEIGHT = 640, 360
CALIBRATION, FRESH, FAULTY = 150, 150, 20
TURNS = (0.05, 0.15)  # of the frame's width


def opened(path, size):
    with Image.open(path) as image:
        return image.convert("RGB").resize(size, Image.Resampling.BICUBIC)


def camera(view, things, count, seed, turn=0.0):
    random, wide = np.random.default_rng(seed), opened(view, (WIDTH * 5 // 4, HEIGHT + 4))
    frames = []
    for _ in range(count):
        left, top = (random.integers(0, 3, 2) + np.array([round(turn * WIDTH), 0])).tolist()
        frame = wide.crop((left, top, left + WIDTH, top + HEIGHT))
        for thing in random.choice(things, random.integers(4)):
            size = tuple(random.integers(HEIGHT // 6, HEIGHT // 3, 2).tolist())
            frame.paste(opened(thing, size), tuple(random.integers([WIDTH - size[0], HEIGHT - size[1]]).tolist()))
        frames.append(exposed(np.asarray(frame, np.float32) * random.uniform(0.8, 1.2), random))
    return np.array(frames)


def footage(given):
    """By name: frames to calibrate on, fresh ones, and some from a camera that has turned."""
    things = find_images(Path(given.things))
    for view in given.views:
        turned = [camera(view, things[1::2], FAULTY, 2, turn) for turn in TURNS]
        yield Path(view).name, camera(view, things[::2], CALIBRATION, 0), camera(view, things[1::2], FRESH, 1), turned
    for folder in given.photographs:
        paths = np.random.default_rng(0).permutation(find_images(Path(folder)))[: CALIBRATION + FRESH]
        frames = np.array([opened(each, (WIDTH, HEIGHT)) for each in paths])
        yield "/".join(Path(folder).parts[-2:]), frames[:CALIBRATION], frames[CALIBRATION:], []


def segmenter(folder):
    import timm
    import torch
    from torchvision.models.segmentation import lraspp_mobilenet_v3_large

    torch.manual_seed(0)
    model, trained = lraspp_mobilenet_v3_large(weights_backbone=None), timm.create_model(MOBILENET, pretrained=True)
    # The two libraries hold the same layers in the same order.
    model.backbone.load_state_dict(dict(zip(model.backbone.state_dict(), trained.state_dict().values(), strict=False)))
    torch.save(model.state_dict(), weights := Path(folder, "segmenter.pt"))
    return "torchvision:lraspp_mobilenet_v3_large", weights


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--views", nargs="*", default=[], help="pictures")
    parser.add_argument("--things", required=True, help="a folder")
    parser.add_argument("--photographs", nargs="*", default=[], help="folders")
    parser.add_argument("--seconds", type=float, default=30, help="of timing each model")
    given = parser.parse_args()
    shown = [*faults.GROSS, faults.defocused]
    heading(
        "Model", "Camera", "False alarms", *(each.__name__ for each in shown), *(f"turned {each:.0%}" for each in TURNS)
    )
    with tempfile.TemporaryDirectory() as out:
        for name in given.models:
            model, weights = segmenter(out) if name == "segmenter" else (name, None)
            for place, normal, fresh, turned in footage(given):
                edgeood.export(model, normal, out, weights=weights, runtime="cpu")
                detector = edgeood.load(out, "cpu")
                sets = [fresh, *(faults.apply(each, fresh[:FAULTY]) for each in shown), *turned]
                row(Path(name).name, place, *(100 * float(detector(each).is_ood.mean()) for each in sets))
            (timed,) = edgeood.bench(out, batch_sizes=[1], seconds=given.seconds, runtime="cpu").results
            row(Path(name).name, "fused / forward: {median:.3f} ({low:.3f}-{high:.3f})".format(**timed.ratio))


if __name__ == "__main__":
    main()
