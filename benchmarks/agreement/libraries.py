"""Scores against other libraries' on the same model or the same features. Exits non-zero if one disagrees.

Needs: pip install --no-deps detectors pytorch-ood; pip install accelerate faiss-cpu pandas psutil
--data and --in are ImageNet classes in WordNet-id folders.
"""

import sys
import tempfile

import numpy as np
import timm
import torch
from pytorch_ood import detector as pytorch_ood
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.utils.data import DataLoader

import edgeood
from benchmarks.common import RESNET, arguments, cut_to_classes, detectors, heading, peer_projection, row, timm_images

TOLERANCE = 1e-4
SHRUNK_TOLERANCE = 2e-2  # edgeood shrinks a covariance, and the libraries hardly do
CHANNELS = 16  # few enough that the covariance is well conditioned


def ours(model, data, fresh, **options):
    with tempfile.TemporaryDirectory() as out:
        edgeood.export(model, data, out, keep_strangers=True, **options)
        return edgeood.load(out)(fresh).ood_score


def baselines(model, z, labels, fresh):
    """Each method's library, and its scores brought to edgeood's sign and scale."""
    head, count = model[1], len(z)
    weights, bias = head.weight.data.clone(), head.bias.data.clone()
    logits, fresh_logits = head(z), head(fresh)
    unit = nn.functional.normalize

    def fitted(module, name, **options):
        peer = getattr(detectors(f"methods.{module}"), name)(model, **options)
        peer.start()
        peer.update(z, labels)
        peer.end()
        return peer

    def distance(known, x):
        """pytorch-ood gives half the square, under the scatter matrix: the covariance times the number of images.

        `detectors` cannot serve here, since it puts the precision's Cholesky factor in the place of the precision.
        """
        return (2 * count * pytorch_ood.Mahalanobis(None).fit_features(known, labels).predict_features(x)).sqrt()

    maps, flat_head = fresh[:, :, None, None], lambda x: head(x.flatten(1))
    yield "msp", "pytorch-ood", pytorch_ood.MaxSoftmax(model).predict(fresh)
    yield "odin", "pytorch-ood", pytorch_ood.MaxSoftmax(model, t=1000).predict(fresh)
    yield "energy", "pytorch-ood", pytorch_ood.EnergyBased(model).predict(fresh)
    yield "max-logit", "pytorch-ood", pytorch_ood.MaxLogit(model).predict(fresh)
    yield "kl-matching", "pytorch-ood", pytorch_ood.KLMatching(model).fit_logits(logits).predict_logits(fresh_logits)
    yield "igeood", "detectors", -fitted("igeood_logits", "IgeoodLogits")(fresh)
    yield "mahalanobis", "pytorch-ood", distance(z, fresh)
    yield "unit-mahalanobis", "pytorch-ood", distance(unit(z), unit(fresh))
    yield "fdbd", "pytorch-ood", pytorch_ood.fDBD(None, head).fit_features(z, labels).predict_features(fresh)
    relative = pytorch_ood.RMD(None).fit_features(unit(z), labels)
    yield "relative-mahalanobis", "pytorch-ood", count * relative.predict_features(unit(fresh))
    with torch.enable_grad():
        norms = detectors("methods.gradnorm").gradnorm(fresh, model)
    yield "gradnorm", "detectors", -norms
    yield (
        "dice",
        "pytorch-ood",
        pytorch_ood.DICE(None, weights, bias, 0.7).fit_features(z, labels).predict_features(fresh),
    )
    yield (
        "vim",
        "pytorch-ood",
        pytorch_ood.ViM(None, CHANNELS // 2, weights, bias).fit_features(z, labels).predict_features(fresh),
    )
    yield "react", "detectors", -fitted("react", "ReAct")(fresh)
    yield "scale", "pytorch-ood", pytorch_ood.SCALE(None, flat_head, 0.85).predict_feature_maps(maps)
    yield "knn", "detectors", (-fitted("knn_euclides", "KnnEuclides", features_nodes=["0"], k=10)(fresh)).sqrt()

    aggregate = detectors("aggregations.innerprod").InnerProductAggregation()
    aggregate.fit(torch.column_stack([distance(z, z), distance(logits, logits)]))
    yield (
        "mahalanobis-projection",
        "both",
        aggregate(torch.column_stack([distance(z, fresh), distance(logits, fresh_logits)])),
    )

    ceiling = torch.quantile(z, 0.9).item()
    model = nn.Sequential(nn.Hardtanh(-np.inf, ceiling), head)
    yield "clipped-projection", "detectors", -fitted("projection", "Projection", features_nodes=["0", "1"])(fresh)


@torch.no_grad()
def main():
    parser = arguments(__doc__, test_sets=False)
    parser.add_argument("--in", dest="inside", required=True)
    given = parser.parse_args()
    model = timm.create_model(RESNET, pretrained=True)
    known, fresh = (timm_images(model, folder) for folder in (given.data, given.inside))
    model = cut_to_classes(model, known.classes)
    agreed = []

    def report(method, library, found, expected):
        difference = np.abs(found - expected.numpy()).max() / expected.abs().max().item()
        agreed.append(difference <= (SHRUNK_TOLERANCE if "mahalanobis" in method else TOLERANCE))
        row(method, library, f"{difference:.0e}")

    heading("Method", "Against", "Largest difference / largest score")
    embeddings = []
    hook = model.get_classifier().register_forward_pre_hook(lambda _, inputs: embeddings.append(inputs[0]))
    peer = peer_projection(RESNET, model, DataLoader(known, 16))
    expected = -torch.cat([peer(images) for images, _ in DataLoader(fresh, 16)])
    hook.remove()
    found = ours(model, given.data, given.inside, method="projection", classes=known.classes, labels="true")
    report(f"projection on {RESNET}", "detectors", found, expected)

    features, labels = torch.cat(embeddings), torch.tensor(known.targets)
    features = features[:, features.var(0).topk(CHANNELS).indices]
    z, fresh_z = features[: len(known)], features[len(known) :]
    linear, head = LogisticRegression(C=0.02).fit(z, labels), nn.Linear(CHANNELS, len(known.classes))
    # scikit-learn's logits sum to zero, which would make their covariance singular.
    head.weight.copy_(torch.from_numpy(linear.coef_) + 0.05)
    head.bias.copy_(torch.from_numpy(linear.intercept_))
    small = nn.Sequential(nn.Flatten(), head).eval()
    for method, library, expected in baselines(small, z, labels, fresh_z):
        report(method, library, ours(small, (z, labels), fresh_z, method=method), expected)
    sys.exit(int(not all(agreed)))


if __name__ == "__main__":
    main()
