"""What `edgeood update` does to the networks that train.py made, in %, at the shipped threshold.

Each bundle is exported for 5% false alarms. It is then given 30 images of a dimmer, bluer site, or 20 images of new
classes to reject. Every figure is of other images than those.
"""

import tempfile
from collections import Counter
from pathlib import Path

import faults
import numpy as np
from cases import IMAGES_A_FAULT, MEAN, STD, arguments, draw, over_cases, table

import edgeood

SITE_IMAGES, EXAMPLES, DRAWS = 30, 20, 2
TINTS = [(0.5, 0.6, 0.85), (0.65, 0.75, 1.0)]  # one a draw


def at_site(frames, tint):
    return faults.apply(lambda image, random: np.asarray(image) * tint + random.normal(0, 1, np.shape(image)), frames)


def flagged(bundle, sets):
    detector = edgeood.load(bundle, "cpu")
    return [100 * detector(each).is_ood.mean() for each in sets]


def measure(case, part):
    images, found = case.images, {"site": [], "reject": []}
    with tempfile.TemporaryDirectory() as folder:
        first, updated = Path(folder, "first"), Path(folder, "updated")
        edgeood.export(case.model, case.labelled(part), first, mean=MEAN, std=STD, runtime="cpu")
        for seed in range(DRAWS):
            test, new = (draw(images[name], 330, seed) for name in ("test", "new"))
            site = at_site(test, TINTS[seed])
            sets = [site[SITE_IMAGES:], test, faults.apply(faults.covered, site[:IMAGES_A_FAULT])]
            sets += [images["unrelated"], at_site(images["unrelated"], TINTS[seed]), images["faults"]]
            edgeood.update(first, updated, data=site[:SITE_IMAGES], runtime="cpu")
            found["site"].append([flagged(each, sets) for each in (first, updated)])

            sets = [new[EXAMPLES:], new[:EXAMPLES], test, images["unrelated"], images["faults"]]
            edgeood.update(first, updated, reject=new[:EXAMPLES], runtime="cpu")
            found["reject"].append([flagged(each, sets) for each in (first, updated)])
        detector = edgeood.load(first, "cpu")
        found["reasons"] = {name: Counter(detector(images[name]).reason) for name in ("new", "unrelated", "faults")}
    return found


def from_unseen(case):
    return measure(case, "unseen")


def from_training(case):
    return measure(case, "train")


def main():
    parser = arguments(__doc__)
    parser.add_argument("--training", action="store_true", help="export from the training images")
    given = parser.parse_args()
    found = over_cases(from_training if given.training else from_unseen, given, [])
    domains = np.array([name.partition("-")[0] for name in found])
    headings = {
        "site": ["New site", "First site", "Covered lens there", "Unrelated", "Unrelated there", "Faults"],
        "reject": ["Others of those classes", "The examples", "Normal", "Unrelated", "Faults"],
    }
    for kind, heading in headings.items():
        shares = np.array([each[kind] for each in found.values()])  # cases, draws, before and after, sets
        groups = {each: shares[domains == each] for each in dict.fromkeys(domains)} | {"All": shares}
        rows = [[name, *(f"{a:.1f} → {b:.1f}" for a, b in each.mean(axis=(0, 1)).T)] for name, each in groups.items()]
        table(["Flagged", *heading], rows)
    at_sites = np.array([each["site"] for each in found.values()])[:, :, 1, 0]
    print(f"New sites over 10%: {np.sum(at_sites > 10)} of {at_sites.size}, and the worst has {at_sites.max():.1f}%\n")

    reasons = ["unlike its class", "unlike the calibration images", "poor image"]
    rows = []
    for name in ("new", "unrelated", "faults"):
        counts = sum((each["reasons"][name] for each in found.values()), Counter())
        rows.append([name, *(100 * counts[each] / (counts.total() - counts[None]) for each in reasons)])
    table(["Of the flagged", *reasons], rows)


if __name__ == "__main__":
    main()
