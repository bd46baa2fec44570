"""Whether a label can be acted on, for the networks that cases/train.py made, in %.

Each gate refuses 5% of the network's right answers on the test images, and the tables count what it still accepts. The
bundles are exported from the training images with the unseen ones as val/. A domain with no unseen images to spare has
its training images alone. The refusals are those of `is_accepted` as it ships, which is set for 10%.
"""

import tempfile
from functools import partial

import numpy as np

import edgeood
from benchmarks.cases.loading import LEFT_OUT, MEAN, STD, arguments, draw, over_cases, table
from edgeood.data.datasets.opening import open_data

REFUSED, EXAMPLES, WELL_TRAINED = 0.05, 20, 90
MOST_IMAGES = 4000


def accepted(right, *others):
    """Each holds doubts."""
    return [100 * np.mean(each <= np.quantile(right, 1 - REFUSED)) for each in others]


def measure(second_opinion, most, case):
    images, found = case.images, {}
    parts = [part for part in ("train", "unseen") if len(images.get(part, ())) > 1]
    chosen = [np.sort(draw(np.arange(len(images[part])), most, 0)) for part in parts]
    data = open_data(
        tuple(
            np.concatenate([images[part + end][rows] for part, rows in zip(parts, chosen, strict=True)])
            for end in ("", "_labels")
        )
    )
    data.unseen = np.repeat([part == "unseen" for part in parts], list(map(len, chosen)))
    test, labels, new = (draw(images[name], most, 0) for name in ("test", "test_labels", "new"))
    with tempfile.TemporaryDirectory() as out:
        export = partial(edgeood.export, case.model, out=out, mean=MEAN, std=STD, runtime="cpu")
        if second_opinion is None and len(parts) == 2:
            export(tuple(images[name][chosen[0]] for name in ("train", "train_labels")))
            result = edgeood.load(out, "cpu")(test)
            found["from training images"] = 100 * np.mean(~result.is_accepted[result.class_index == labels])
        cost = export(data, second_opinion=second_opinion).second_opinion
        for gate in ("doubt", "examples"):
            known, unknown = map(edgeood.load(out, "cpu"), (test, new[EXAMPLES:]))
            is_right = known.class_index == labels
            found[gate] = accepted(known.doubt[is_right], unknown.doubt, known.doubt[~is_right])
            if gate == "doubt":
                found["softmax"] = accepted(
                    -known.confidence[is_right], -unknown.confidence, -known.confidence[~is_right]
                )
                found["ood_score"] = accepted(known.ood_score, unknown.ood_score)
                found["shipped"] = [
                    100 * each.mean()
                    for each in (~known.is_accepted[is_right], unknown.is_accepted, known.is_accepted[~is_right])
                ]
                edgeood.update(out, reject=new[:EXAMPLES], runtime="cpu")
    return found | {
        "accuracy": 100 * is_right.mean(),
        "has val": "unseen" in parts,
        "ms": cost["milliseconds"] if cost else 0,
    }


def main():
    parser = arguments(__doc__)
    parser.add_argument("--second-opinion", metavar="MODEL")
    parser.add_argument("--most", type=int, default=MOST_IMAGES, help="images of each part")
    given = parser.parse_args()
    found = over_cases(partial(measure, given.second_opinion, given.most), given, [])
    groups = {name: [each] for name, each in found.items()}
    groups["Tuned on"] = [each for name, each in found.items() if not name.startswith(LEFT_OUT)]
    groups["Left out"] = [each for name, each in found.items() if name.startswith(LEFT_OUT)]
    groups["All"] = list(found.values())
    groups[f"Over {WELL_TRAINED}% right"] = [each for each in found.values() if each["accuracy"] > WELL_TRAINED]
    keys, rows = ("softmax", "doubt", "examples", "ood_score", "shipped"), []
    for name, cases in groups.items():
        if cases:
            means = [np.mean([each[key] for each in cases], axis=0) for key in keys]
            rows.append(
                [f"{name} ({len(cases)})", np.mean([each["accuracy"] for each in cases]), *np.concatenate(means)]
            )
    heading = [
        "Softmax: new",
        "mistakes",
        "doubt: new",
        "mistakes",
        "With 20 examples: new",
        "mistakes",
        "ood_score: new",
    ]
    table(["Accepted", "Accuracy", *heading, "is_accepted: right refused", "new", "mistakes"], rows)
    refusals = {
        "With val/": [each["shipped"][0] for each in found.values() if each["has val"]],
        "Training images alone": [
            each["from training images"] for each in found.values() if "from training images" in each
        ],
        "The same, with near copies among them": [each["shipped"][0] for each in found.values() if not each["has val"]],
    }
    rows = [[name, np.mean(each), min(each), max(each)] for name, each in refusals.items() if each]
    table(["Right answers refused", "Mean", "Least", "Most"], rows)
    print(f"The second opinion adds {np.median([each['ms'] for each in found.values()]):.1f} ms")


if __name__ == "__main__":
    main()
