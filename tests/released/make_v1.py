"""How the files in v1/ were made. Run it with commit b487c17 of edgeood, and this folder's parent, on the path."""

from pathlib import Path

import networks
import numpy as np
import onnx

import edgeood
from edgeood.scores import METHODS

HERE = Path(__file__).with_name("v1")
FRAMES, LABELS = networks.pictures(40)
CASES = {method: ("cnn", {"method": method}) for method in METHODS} | {
    "gram-options": ("cnn", {"method": "gram", "max_gram_order": 3, "mode": "diff", "gram_reduce": "sum"}),
    "blend-vit": ("vit", {}),
    "blend-taps": ("cnn", {"taps": ["stage1", "stage2"]}),
    "blend-many-classes": ("wide", {"labels": "pred"}),
    "blend-squeeze": ("squeeze", {"labels": "pred"}),
    "fp16": ("cnn", {"precision": "fp16"}),
    "int8-cpu": ("cnn", {"precision": "int8"}),
    "int8-tensorrt": ("cnn", {"precision": "int8", "target": "tensorrt"}),
}


def with_bare_squeeze():
    g = networks.Graph([1, 3, 16, 16])
    embedding = g.Squeeze(g.GlobalAveragePool(g.Relu(g.conv(g.input, 3, 8))))
    g.Gemm(g.Reshape(embedding, [1, 8]), g.normal(8, 5, fan_in=1), name="scores")
    return g.model(scores=[1, 5])


def main(scratch):
    models = {
        "cnn": networks.classifier(),
        "vit": networks.classifier(networks.vit_embedding),
        "wide": networks.classifier(classes=30),
        "squeeze": with_bare_squeeze(),
    }
    for name, model in models.items():
        onnx.save(model, HERE / f"{name}.onnx")
    fresh = np.concatenate([networks.pictures(12, seed=1)[0], networks.outliers(4)])
    scores = {"frames": fresh}
    for case, (model, options) in CASES.items():
        out = HERE / "bundle" if case == "blend" else scratch
        data = networks.pictures(150, classes=30)[0] if model == "wide" else (FRAMES, LABELS)
        edgeood.export(HERE / f"{model}.onnx", data, out, outputs=["p_value"], **options, **networks.HALF)
        (HERE / f"{model}+{case}.npz").write_bytes((out / "calibration.npz").read_bytes())
        result = edgeood.load(out, "cpu")(fresh)
        scores[case] = np.stack([result.ood_score, result.is_ood, result.p_value])
    np.savez(HERE / "scores.npz", **scores)


if __name__ == "__main__":
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
