"""What the benchmark scripts share."""

import argparse
import importlib
import importlib.machinery
import sys
import types
from contextlib import ExitStack, contextmanager

import numpy as np

from edgeood.calibration.cleaning.labels import choose_labels
from edgeood.calibration.features.deployed import open_network
from edgeood.calibration.held_out.cross_fitting import cross_fit, fit_condition
from edgeood.calibration.held_out.samples import Samples
from edgeood.calibration.threshold.selection import Fit
from edgeood.data.datasets.opening import open_data
from edgeood.evaluation.metrics import separation
from edgeood.recipe import Recipe
from edgeood.request import Request
from edgeood.scores import METHODS
from edgeood.timing import interleave, ratio

RESNET = "resnet50.tv_in1k"
DENSENET = "densenet121.tv_in1k"
MOBILENET = "mobilenetv3_large_100.ra_in1k"
VIT = "vit_base_patch16_224.augreg2_in21k_ft_in1k"


def arguments(description, *, models=None, test_sets=True):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, help="calibration images, in class folders")
    if test_sets:
        parser.add_argument("--in", dest="inside", required=True, help="fresh in-distribution images")
        parser.add_argument("--ood", nargs="+", required=True, help="out-of-distribution folders")
    if models:
        parser.add_argument("--models", nargs="+", default=models, help="timm names")
    return parser


def median_ratio(first, second, seconds=3.0, **options):
    """In pairs, since a third party's threads would go on spinning into the next call."""
    times = interleave({"first": first, "second": second}, seconds, **options)
    return ratio(times["first"], times["second"])["median"]


def heading(*cells):
    row(*cells)
    row(*["---"] * len(cells))


def row(*cells, digits=1):
    print(
        "|",
        " | ".join(f"{cell:.{digits}f}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def figures(inside, outsides):
    """Mean AUROC and TNR at 95% TPR over the OOD sets, in %."""
    found = [separation(inside, each) for each in outsides]
    return [100 * float(np.mean([each[name] for each in found])) for name in ("auroc", "tnr_at_95_tpr")]


@contextmanager
def stored_features(model, folders, **options):
    """The prepared network and, for each folder, its stored rows with true labels where the folder has them."""
    sets = [open_data(folder) for folder in folders]
    request = Request.of(**options)
    prepared = open_network(f"timm:{model}", sets[0], Recipe(), request)
    extractor = prepared.extractor([], request)
    with ExitStack() as stack:
        rows = []
        for data in sets:
            found = stack.enter_context(extractor.extract(data))
            rows.append(
                found.rows(choose_labels(data, found.records[found.usable], prepared.source.classes, "auto")[0])
            )
        yield prepared, rows


def fitted_on(score, rows, rate=0.05):
    """The combined score and its threshold, with every row taken for a different, unseen image of one condition."""
    everyone = np.arange(len(rows))
    own = cross_fit(score, rows, everyone, everyone, rate)
    images, _ = fit_condition(score, rows, everyone, np.ones(len(rows), bool), own, {}, None)
    fit = Fit(own.statistics, Samples((images,), {}), [], [])
    return fit.combined(score)[0], fit.threshold(score, rate)


def detectors(module):
    """A module of the `detectors` library, whose own __init__ fails with current timm."""
    if "detectors" not in sys.modules:
        package = sys.modules["detectors"] = types.ModuleType("detectors")
        package.__path__ = importlib.machinery.PathFinder.find_spec("detectors").submodule_search_locations
    return importlib.import_module(f"detectors.{module}")


def timm_images(model, folder):
    """The folder as a torch data set, through timm's own transform."""
    import timm
    from torchvision.datasets import ImageFolder

    return ImageFolder(folder, timm.data.create_transform(**timm.data.resolve_data_config(model=model)))


# The paper's taps, by the names that torch.fx gives them in timm's models.
PEER_TAPS = {
    RESNET: ["layer1", "layer2", "layer3", "layer4", "global_pool", "fc"],
    DENSENET: [*(f"features.transition{i}" for i in (1, 2, 3)), "features.norm5", "global_pool", "classifier"],
    MOBILENET: [*(f"blocks.{i}" for i in range(7)), "flatten", "classifier"],
    VIT: [*(f"blocks.{i}" for i in range(12)), "norm", "fc_norm", "head"],
}


def peer_projection(name, model, batches):
    """The authors' detector, fitted on (images, labels) batches."""
    peer = detectors("methods.projection").Projection(model, features_nodes=list(PEER_TAPS[name]))
    peer.start()
    for images, labels in batches:
        peer.update(images, labels)
    peer.end()
    return peer


def thousand_class_peer(name, device="cpu"):
    """The authors' detector for timing. It needs an image of every class, and its speed does not depend on which."""
    import timm
    import torch

    model = timm.create_model(name, pretrained=True).eval().to(device)
    peer = detectors("methods.projection").Projection(model, features_nodes=list(PEER_TAPS[name]))
    peer.start()
    peer.update(torch.randn(2, 3, 224, 224, device=device), torch.arange(2))
    peer.train_features = {layer: parts[0].repeat(500, 1) for layer, parts in peer.train_features.items()}
    peer.train_targets = torch.arange(1000)
    peer.end()
    peer.mus = {layer: means.to(device) for layer, means in peer.mus.items()}
    return peer


def cut_to_classes(model, wordnet_ids):
    """Keep the head's rows for these ImageNet classes. `detectors` needs an image of every class."""
    import timm

    kept = [timm.data.ImageNetInfo().label_names().index(each) for each in wordnet_ids]
    head = model.get_classifier()
    weight, bias = head.weight.data[kept], head.bias.data[kept]
    model.reset_classifier(len(kept))
    model.get_classifier().weight.data, model.get_classifier().bias.data = weight, bias
    return model.eval()


def trajectories(anatomy, fit, *others):
    """The scaled trajectories of `projection` for each set of rows, the calibration set first."""
    score = METHODS["projection"](anatomy)
    statistics = score.fit(fit)
    return [np.concatenate(list(rows.run(lambda op: score.trajectory(op, statistics)))) for rows in (fit, *others)]
