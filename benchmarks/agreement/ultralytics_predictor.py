"""edgeood beside Ultralytics' own predictor, for each of its tasks: the pixels, the boxes and the verdict.

It needs `pip install ultralytics`. The networks have random weights, scaled so that they find some dozens of boxes.
"""

import argparse
import os
import tempfile
from pathlib import Path

os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
os.environ["YOLO_CONFIG_DIR"] = tempfile.mkdtemp()  # so that the user's own settings stay

import numpy as np
import torch
import ultralytics
from PIL import Image
from ultralytics.data.augment import LetterBox

import edgeood
from benchmarks.common import heading, row

ultralytics.settings.update(sync=False)

SIDE = 160
FRAMES = [(1080, 1920), (720, 1280), (480, 640), (320, 320), (333, 500), (500, 281), (97, 130)]
CASES = {
    "detect": ("yolo11n.yaml", {}),
    "detect, dynamic": ("yolo11n.yaml", {"dynamic": True}),
    "detect, nms": ("yolo11n.yaml", {"nms": True}),
    "detect, end to end": ("yolo26n.yaml", {"nms": False}),
    "segment": ("yolo11n-seg.yaml", {}),
    "pose": ("yolo11n-pose.yaml", {}),
    "obb": ("yolo11n-obb.yaml", {}),
    "classify": ("yolo11n-cls.yaml", {}),
    "semantic": ("yolo26n-sem.yaml", {}),
    "RT-DETR": ("rtdetr-l.yaml", {}),
}


def untrained(opener, configuration, photos):
    torch.manual_seed(0)
    model = opener(configuration)
    for each in model.model.modules():
        if isinstance(each, torch.nn.BatchNorm2d):
            each.momentum = 1
    inputs = torch.from_numpy(np.array([each.resize((SIDE, SIDE)) for each in photos[:8]])).permute(0, 3, 1, 2) / 255
    with torch.no_grad():
        model.model.train()(inputs)  # which sets the normalisations' statistics
        head = model.model.model[-1]
        for branch in (each for name in ("cv3", "one2one_cv3") for each in getattr(head, name, None) or ()):
            branch[-1].bias.fill_(-2.6 if head.nc > 1 else -1.5)
        for layer in getattr(head, "dec_score_head", ()):
            layer.bias.fill_(-2.4)
    return model


def boxes_of(result):
    found = result.obb if result.obb is not None else result.boxes
    return None if found is None else np.column_stack([found.xyxy, found.conf, found.cls])


def difference(ours, theirs):
    """In pixels. Boxes that are equally sure may come in either order."""
    if ours.shape != theirs.shape:
        return np.inf
    return float(np.abs(ours[:, None] - theirs).max(axis=2, initial=0).min(axis=1, initial=np.inf).max(initial=0))


def compare(configuration, options, photos, frames, folder):
    opener = ultralytics.RTDETR if configuration.startswith("rtdetr") else ultralytics.YOLO
    os.chdir(folder)
    source = untrained(opener, configuration, photos).export(format="onnx", imgsz=SIDE, simplify=False, **options)
    edgeood.export(source, photos, "out", runtime="cpu", cache=False)
    detector, theirs = edgeood.load("out", "cpu"), opener(source)
    fused = edgeood.with_verdicts(opener("out/model.onnx"))
    count, in_theirs, in_ours, scores = 0, [0.0], [0.0], []
    for frame in frames:
        (expected,), (found,) = theirs(frame[..., ::-1], rect=False, imgsz=SIDE), fused(frame[..., ::-1])
        result = detector(frame)
        scores.append(abs(found.verdict.ood_score - result.ood_score))
        if (boxes := boxes_of(expected)) is not None:
            ours = np.column_stack([result.boxes.xyxy, result.boxes.confidence, result.boxes.class_index])
            count += len(boxes)
            in_theirs.append(difference(boxes_of(found), boxes))
            in_ours.append(difference(ours, boxes))
        elif expected.probs is not None:
            in_theirs.append(float((found.probs.data - expected.probs.data).abs().max()))
        else:
            in_theirs.append(float((found.semantic_mask.data != expected.semantic_mask.data).float().mean()))
    return count, *(f"{max(each):.1g}" for each in (in_theirs, in_ours, scores))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--only", nargs="+", default=CASES, choices=CASES)
    given = parser.parse_args()
    files = sorted(each for each in given.photos.rglob("*") if each.suffix.lower() in (".jpg", ".jpeg", ".png"))
    photos = [Image.open(each).convert("RGB") for each in files[:: max(1, len(files) // 40)]]
    frames = [np.array(photo.resize(size[::-1])) for photo, size in zip(photos, FRAMES, strict=False)]
    heading("Task", "Boxes", "Our graph in Ultralytics", "result.boxes", "The two verdicts' scores")
    for name in given.only:
        with tempfile.TemporaryDirectory() as folder:
            row(name, *compare(*CASES[name], photos, frames, folder))
            if name == "detect":
                steps = edgeood.load("out", "cpu").description.input.preprocessing
    if "detect" in given.only:
        differing = sum((steps.pixels(each) != LetterBox(SIDE)(image=each)).sum() for each in frames)
        print(f"Values of {len(frames)} letterboxed frames that differ: {differing}")


if __name__ == "__main__":
    main()
