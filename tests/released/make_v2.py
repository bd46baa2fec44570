"""How the files in v2/ were made. Run it with commit 3f8b350 of edgeood, and this folder's parent, on the path."""

from pathlib import Path

import classless
import networks
import numpy as np
import onnx

import edgeood

HERE, V1 = Path(__file__).with_name("v2"), Path(__file__).with_name("v1")


def dim(frames):
    return (frames * (0.5, 0.6, 0.85)).round().astype(np.uint8)


def mirrored(count, seed):
    frames, labels = networks.pictures(5 * count, seed=seed)
    return frames[labels == 2][:, :, ::-1]


def main():
    HERE.mkdir(exist_ok=True)
    onnx.save(classless.detector(), HERE / "detector.onnx")
    options = {"unseen": True, **networks.HALF}
    site = {"data": dim(networks.pictures(40, seed=1)[0]), "reject": mirrored(20, 1)}
    edgeood.export(V1 / "cnn.onnx", networks.pictures(700), HERE / "composite", **options)
    edgeood.update(HERE / "composite", **site)
    edgeood.export(V1 / "cnn.onnx", networks.pictures(100), HERE / "blend", method="blend", **options)
    edgeood.update(HERE / "blend", **site)
    edgeood.export(V1 / "cnn.onnx", networks.pictures(60), HERE / "projection", method="projection", **options)
    edgeood.export(V1 / "vit.onnx", networks.pictures(100), HERE / "vit", **options)
    edgeood.update(HERE / "vit", threshold=1.0)
    edgeood.export(HERE / "detector.onnx", classless.frames(60), HERE / "classless", **classless.RAW)
    edgeood.update(HERE / "classless", data=classless.frames(30, seed=1, shift=16))

    fresh = networks.pictures(8, seed=2)[0]
    frames = np.concatenate([fresh, dim(fresh), mirrored(4, 1), networks.outliers(4), fresh[:4] // 20])
    views = np.concatenate([classless.frames(6, seed=2, shift=each) for each in (0, 6, 16)])
    scores = {"frames": frames, "views": np.concatenate([views, views[:4] // 20])}
    for folder in filter(Path.is_dir, HERE.iterdir()):
        result = edgeood.load(folder, "cpu")(scores["views" if folder.name == "classless" else "frames"])
        reasons = [edgeood.names.REASONS.index(each) for each in result.reason]
        scores[folder.name] = np.stack([result.ood_score, result.is_ood, reasons])
    np.savez_compressed(HERE / "scores.npz", **scores)


if __name__ == "__main__":
    main()
