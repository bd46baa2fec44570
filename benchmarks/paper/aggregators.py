"""Table 4 of Dadalto et al. (2023): other ways to make one score of a trajectory. The paper's is on DenseNet-121."""

import numpy as np
from sklearn.covariance import EmpiricalCovariance
from sklearn.ensemble import IsolationForest
from sklearn.svm import OneClassSVM

from benchmarks.common import DENSENET, arguments, figures, heading, row, stored_features, trajectories


def aggregators(known):
    """Each one's name, its score, and the paper's TNR and AUROC."""
    mean = known.mean(axis=0)
    sample = known[:: max(1, len(known) // 20_000)]  # the SVM's fit is quadratic
    forest, svm = IsolationForest(random_state=0).fit(sample), OneClassSVM().fit(sample)
    yield "penultimate layer only", lambda u: -u[:, -2], "65.3 / 90.5"
    yield "Euclidean distance", lambda u: np.linalg.norm(u - mean, axis=1), "60.4 / 86.9"
    yield "Mahalanobis distance", EmpiricalCovariance().fit(known).mahalanobis, "40.3 / 80.1"
    yield "isolation forest", lambda u: -forest.score_samples(u), "56.1 / 85.6"
    yield "one-class SVM", lambda u: -svm.score_samples(u), "60.8 / 87.0"
    yield "projection", lambda u: -u @ mean, "68.6 / 92.4"


def main():
    given = arguments(__doc__, models=[DENSENET]).parse_args()
    heading("Model", "Aggregator", "TNR at 95% TPR", "AUROC", "Paper")
    for model in given.models:
        with stored_features(model, [given.data, given.inside, *given.ood]) as (prepared, rows):
            known, inside, *outside = trajectories(prepared.anatomy, *rows)
        for name, score, published in aggregators(known):
            row(model, name, *reversed(figures(score(inside), map(score, outside))), published)


if __name__ == "__main__":
    main()
