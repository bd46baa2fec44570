"""Appendix A.4.1 of Dadalto et al. (2023): a tap on every convolution, with and without polynomial smoothing.

Roughness is the mean absolute second difference along an in-distribution trajectory.
"""

import numpy as np
from scipy.signal import savgol_filter

from benchmarks.common import DENSENET, RESNET, arguments, figures, heading, row, stored_features, trajectories


def report(model, name, sets):
    known, inside, *outside = sets
    reference = known.mean(axis=0)
    auroc, caught = figures(-inside @ reference, [-each @ reference for each in outside])
    row(model, name, known.shape[1], caught, auroc, f"{np.abs(np.diff(inside, 2)).mean():.3f}")


def main():
    given = arguments(__doc__, models=[RESNET, DENSENET]).parse_args()
    folders = [given.data, given.inside, *given.ood]
    heading("Model", "Taps", "Layers", "TNR at 95% TPR", "AUROC", "Roughness")
    for model in given.models:
        with stored_features(model, folders) as (prepared, rows):
            report(model, "block ends", trajectories(prepared.anatomy, *rows))
        inner = [node.outputs[0].name for node in prepared.model.graph if node.op_type == "Conv"]
        with stored_features(model, folders, taps=[*inner, prepared.anatomy.embedding.tensor]) as (prepared, rows):
            sets = trajectories(prepared.anatomy, *rows)
        report(model, "every convolution", sets)
        report(model, "smoothed (cubic, 11 wide)", [savgol_filter(each, 11, 3, axis=1) for each in sets])


if __name__ == "__main__":
    main()
