"""Tables 1 and 6 of Dadalto et al. (2023) on the data given, beside the published figures.

The paper calibrates on ImageNet's 1.28 million training images and averages over iNaturalist, SUN, Places and Textures.
Give those folders to reproduce it. Its ViT and MobileNetV3 have torchvision's weights, where these have timm's.
Each cell is our TNR at 95% TPR / AUROC, and then the paper's in brackets.
"""

import edgeood
from benchmarks.common import DENSENET, MOBILENET, RESNET, VIT, arguments, heading, row

COLUMNS = [RESNET, VIT, DENSENET, MOBILENET]
PUBLISHED = {
    "msp": [(35.0, 82.8), (38.3, 83.1), (36.9, 82.7), (29.5, 81.8)],
    "odin": [(43.9, 85.9), (39.4, 79.7), (47.8, 87.5), (30.0, 80.9)],
    "energy": [(42.3, 87.0), (32.6, 74.3), (49.6, 87.7), (24.5, 78.6)],
    "max-logit": [(42.0, 87.0), (54.0, 85.7), (46.6, 87.1), (30.2, 81.0)],
    "kl-matching": [(34.1, 82.9), (43.6, 86.6), (33.1, 82.7), (29.7, 82.2)],
    "igeood": [(37.6, 85.9), (58.8, 86.8), (39.5, 85.4), (28.7, 81.3)],
    "mahalanobis": [(16.6, 63.5), (52.1, 88.2), (16.8, 64.9), (14.6, 65.8)],
    "gradnorm": [(63.5, 90.2), (45.3, 86.6), (59.3, 88.5), (10.9, 72.5)],
    "dice": [(63.4, 90.7), (7.4, 52.3), (60.1, 89.3), (15.7, 78.5)],
    "vim": [(37.0, 85.9), (49.3, 87.6), (33.6, 83.3), (13.1, 70.8)],
    "react": [(67.8, 93.0), (32.0, 81.5), (53.2, 89.4), (18.1, 77.1)],
    "knn": [(61.5, 90.9), (30.3, 83.4), (49.7, 88.0), (21.9, 73.7)],
    "projection": [(74.5, 94.5), (44.7, 86.8), (69.2, 93.2), (50.3, 87.8)],
    "mahalanobis-projection": [None, (56.1, 88.8), None, None],
}
METHODS = [*PUBLISHED, "clipped-projection", "scale", "relative-mahalanobis", "cosine", "blend"]


def main():
    given = arguments(__doc__, models=COLUMNS).parse_args()
    cells = {method: [] for method in METHODS}
    for model in given.models:
        for each in edgeood.compare(f"timm:{model}", given.data, given.inside, given.ood, methods=METHODS)["methods"]:
            paper = dict(zip(COLUMNS, PUBLISHED.get(each["method"], ()), strict=False)).get(model)
            ours = f"{100 * each['tnr_at_95_tpr']:.1f} / {100 * each['auroc']:.1f}"
            cells[each["method"]].append(ours + (" ({} / {})".format(*paper) if paper else ""))
    heading("Method", *given.models)
    for method, found in cells.items():
        row(method, *found)


if __name__ == "__main__":
    main()
