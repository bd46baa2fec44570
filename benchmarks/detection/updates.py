"""What `edgeood update` does to the networks that cases/train.py made: the share flagged, in %, before and after.

Each bundle is exported for 5% false alarms. Every figure is of other images than those that an update was given.
"""

import tempfile
from pathlib import Path

import numpy as np

import edgeood
from benchmarks.cases import faults
from benchmarks.cases.loading import IMAGES_A_FAULT, LEFT_OUT, MEAN, STD, arguments, draw, over_cases, table

GIVEN, EXAMPLES = 30, 20
DIM = (0.5, 0.6, 0.85)
TINTS = [DIM, (1, 0.7, 0.5), (0.65, 0.75, 1), (0.6, 0.9, 0.6), (1.3, 1.2, 1), (0.45, 0.45, 0.45), (0.9, 0.6, 0.9)]
SETS = ("Normal", "At the dim site", "Unrelated", "Faults", "Mostly covered", "The same there", "New classes")


def at_site(frames, tint):
    return faults.apply(lambda image, random: np.asarray(image) * tint + random.normal(0, 1, np.shape(image)), frames)


def measure(case):
    images = case.images
    spare, test = np.split(draw(images["test"], 330, 0), [120])
    new, unrelated = draw(images["new"], 200, 0), draw(images["unrelated"], 300, 0)
    sets = [test, at_site(test, DIM), unrelated[120:], images["faults"][::2], images["mostly covered"]]
    sets += [faults.apply(faults.mostly_covered, sets[1][:IMAGES_A_FAULT]), new[EXAMPLES:]]
    updates = {
        "30 more of the same site": [{"data": spare[:GIVEN]}],
        "A dimmer, bluer site": [{"data": at_site(spare[:GIVEN], DIM)}],
        "Seven further sites": [{"data": at_site(draw(spare, GIVEN, seed), each)} for seed, each in enumerate(TINTS)],
        "A quarter covered": [{"data": np.concatenate([spare[:90], faults.apply(faults.covered, spare[90:])])}],
        "A quarter unrelated": [{"data": np.concatenate([spare[:90], unrelated[:GIVEN]])}],
        "Unrelated images": [{"data": unrelated[:120]}],
        "Unsorted faults": [{"data": images["faults"][1::4]}],
        "20 examples to reject": [{"reject": new[:EXAMPLES]}],
    }

    def flagged(bundle):
        detector = edgeood.load(bundle, "cpu")
        return [100 * detector(each).is_ood.mean() for each in sets]

    with tempfile.TemporaryDirectory() as folder:
        first, updated = Path(folder, "first"), Path(folder, "updated")
        edgeood.export(case.model, case.labelled("unseen"), first, mean=MEAN, std=STD, runtime="cpu")
        found = {"Before": [*flagged(first), 0]}
        for name, steps in updates.items():
            latest, refused = first, 0
            for options in steps:
                try:
                    edgeood.update(latest, updated, runtime="cpu", **options)
                    latest = updated
                except edgeood.EdgeoodError:
                    refused += 1
            found[name] = [*(found["Before"][:-1] if latest == first else flagged(latest)), 100 * refused / len(steps)]
    return found


def main():
    by_name = over_cases(measure, arguments(__doc__).parse_args(), [])
    for title, is_left_out in (("Tuned on", False), ("Left out", True)):
        if results := [each for name, each in by_name.items() if name.startswith(LEFT_OUT) == is_left_out]:
            rows = []
            for name in results[0]:
                kept = min(each[name][2] / each["Before"][2] for each in results)
                rows.append([name, *np.mean([each[name] for each in results], axis=0), 100 * kept])
            table([f"{title}: {len(results)} cases", *SETS, "Refused", "Unrelated still caught, worst case"], rows)


if __name__ == "__main__":
    main()
