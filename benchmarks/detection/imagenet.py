"""Miss rates (1 - TNR at 95% TPR, in %) of the default method and its rivals in four settings.

--data and --in hold a few ImageNet classes with many images; --thin-data and --thin-in hold many with few.
  near: the head is cut to 70% of the few classes, and the rest are OOD.
  few:  the head is cut to the few classes.
  wide: the head keeps all its classes, and the data covers the few.
  thin: the head keeps all its classes, and the data covers them thinly.
"""

from dataclasses import dataclass, replace

import numpy as np

from benchmarks.common import DENSENET, VIT, arguments, figures, fitted_on, heading, row, stored_features
from edgeood import scores
from edgeood.graph.analyse.head import Head
from edgeood.scores.verdict.stored import StoredScore

HELD_OUT = [DENSENET, VIT, "resnet50.a1_in1k", "mobilenetv2_100.ra_in1k", "deit_small_patch16_224.fb_in1k"]
METHODS = [scores.DEFAULT_METHOD, "blend", "projection", "cosine", "msp"]
SETTINGS = ["near", "few", "wide", "thin"]


@dataclass
class CutReader:
    reader: object
    kept: np.ndarray
    logits: object

    def read(self, feature, rows, columns=slice(None)):
        if feature.key == self.logits.key:
            return np.ascontiguousarray(self.reader.read(self.logits, rows)[:, self.kept])
        return self.reader.read(feature, rows, columns)


def cut(anatomy, kept, sets):
    """The same network and rows, as if the head had only the `kept` classes."""
    logits = scores.METHODS["msp"](anatomy).logits
    head = anatomy.head and Head(anatomy.head.weights[:, kept], anatomy.head.bias[kept])
    fit, *others = (replace(each, reader=CutReader(each.reader, kept, logits)) for each in sets)
    fit = replace(fit, labels=np.searchsorted(kept, fit.labels), total=len(fit))
    return replace(anatomy, head=head, logits=replace(anatomy.logits, shape=(len(kept),))), [fit, *others]


def settings(anatomy, fit, test, thin_fit, thin_test, *ood):
    few = np.unique(fit.labels)
    known = few[: round(0.7 * len(few))]
    is_known = np.isin(test.labels, known)
    yield cut(anatomy, known, [fit[np.isin(fit.labels, known)], test[is_known], test[~is_known]])
    yield cut(anatomy, few, [fit, test, *ood])
    yield anatomy, [fit, test, *ood]
    yield anatomy, [thin_fit, thin_test, *ood]


def measure(method, anatomy, sets):
    """The miss rate, and the false-alarm rate at a threshold set for 5% as with --unseen."""
    fit, *tests = sets
    score = scores.METHODS[method](anatomy)
    fitted, threshold = fitted_on(score, fit)
    inside, *outside = map(StoredScore(score, fitted).of_rows, tests)
    return 100 - figures(inside, outside)[1], 100 * np.mean(inside > threshold)


def main():
    parser = arguments(__doc__, models=HELD_OUT)
    parser.add_argument("--thin-data", required=True)
    parser.add_argument("--thin-in", required=True)
    given = parser.parse_args()
    results = []
    heading("Model", "Method", *SETTINGS)
    for model in given.models:
        with stored_features(model, [given.data, given.inside, given.thin_data, given.thin_in, *given.ood]) as found:
            each_setting = list(settings(found[0].anatomy, *found[1]))
            results.append([[measure(method, *setting) for setting in each_setting] for method in METHODS])
        for method, each in zip(METHODS[:3], results[-1], strict=False):
            row(model, method, *(miss for miss, _ in each))
    means = np.mean(results, axis=0)
    print("\nMeans over the models")
    heading("Method", *SETTINGS, "Mean", "Share of projection's", "False alarms at 5%")
    for method, each in zip(METHODS, means, strict=True):
        share = each[:, 0].mean() / means[METHODS.index("projection"), :, 0].mean()
        row(method, *each[:, 0].tolist(), each[:, 0].mean(), f"{share:.2f}", ", ".join(f"{x:.1f}" for x in each[:, 1]))


if __name__ == "__main__":
    main()
