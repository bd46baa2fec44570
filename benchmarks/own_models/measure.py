"""False alarms and misses on the networks that train.py made, in %."""

from contextlib import ExitStack

import faults
import numpy as np
from cases import IMAGES_A_FAULT, arguments, draw, over_cases, table

from edgeood.calibration.threshold import threshold_for
from edgeood.evaluation.metrics import caught_at
from edgeood.scores import DEFAULT_METHOD, METHODS
from edgeood.scores.stored import StoredScore

SETS = ("new", "unrelated", "faults")
SCENES, COPIES = 60, 6
STRANGERS = 0.05


def measure(case):
    with ExitStack() as stack:
        rows = {part: stack.enter_context(case.rows(part)) for part in ("test", *SETS)}

        def calibrated(data, methods=case.scores, **options):
            """For each method, its threshold and its scores of each set. Then the selection."""
            with case.selected(data, **options) as selection:
                found = {}
                for method in methods:
                    score = case.scores[method]
                    fit = selection.fit(score, selection.labelled_for(score)[0])
                    stored = StoredScore(score, fit.statistics)
                    threshold = threshold_for(fit.held_out, selection.recipe.false_alarm_rate).value
                    found[method] = threshold, {part: stored.of_rows(each) for part, each in rows.items()}
                return found, selection

        return {**on_clean_folders(case, calibrated), **on_poor_folders(case, calibrated)}


def false_alarms(found):
    return {method: 100 * np.mean(scores["test"] > threshold) for method, (threshold, scores) in found.items()}


def on_clean_folders(case, calibrated):
    found, selection = calibrated(case.labelled("unseen"))
    threshold, scores = found[DEFAULT_METHOD]
    labels = case.images["test_labels"]
    by_class = 100 * np.bincount(labels, scores["test"] > threshold) / np.maximum(np.bincount(labels), 1)
    results = {
        "missed": {
            method: [100 - 100 * caught_at(each["test"], each[part], 0.05) for part in SETS]
            for method, (_, each) in found.items()
        },
        "unseen": false_alarms(found),
        "clean set aside": 100 * len(selection.set_aside) / len(case.images["unseen"]),
        "clean scenes": 100 * len(np.unique(selection.scenes)) / len(selection.scenes),
        "worst class": by_class.max() if np.bincount(labels).min() >= 30 else np.nan,
    }
    if len(case.images["train"]) > 1:
        results["train"] = false_alarms(calibrated(case.images["train"])[0])
    copies = faults.apply(faults.near_copy, draw(case.images["unseen"], SCENES, 0).repeat(COPIES, axis=0))
    found, selection = calibrated(draw(copies, len(copies), 1))
    return {**results, "copies": false_alarms(found), "scenes found": len(np.unique(selection.scenes))}


def on_poor_folders(case, calibrated):
    unseen = case.images["unseen"]
    count = round(STRANGERS * len(unseen))
    faulty = np.concatenate([faults.apply(each, draw(unseen, count, 9), 9) for each in faults.GROSS])
    draws = {
        "30 images": [(draw(unseen, 30, seed), {}) for seed in range(3)],
        "a rate of 1%": [(unseen, {"false_alarm_rate": 0.01})],
        "5% unrelated strangers": [(np.concatenate([draw(case.images["unrelated"], count, 0), unseen]), {})],
        "5% faulty strangers": [(np.concatenate([draw(faulty, count, 0), unseen]), {})],
    }
    results = {}
    for name, folders in draws.items():
        results[name] = []
        for data, options in folders:
            found, selection = calibrated(data, [DEFAULT_METHOD], **options)
            threshold, scores = found[DEFAULT_METHOD]
            caught = (scores["faults"] > threshold).reshape(-1, IMAGES_A_FAULT)[: len(faults.GROSS)].mean(axis=1)
            named = sum(int(each.split()[1]) < count for each in selection.set_aside) / count
            results[name].append(100 * np.array([*caught, caught.mean(), np.mean(scores["test"] > threshold), named]))
    return {"poor": results}


def mean_of(results, key, method):
    return np.mean([each[key][method] for each in results if method in each.get(key, ())], axis=0)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    given = parser.parse_args()
    methods = list(dict.fromkeys([DEFAULT_METHOD, *given.methods]))
    by_name = over_cases(measure, given, methods)
    results, folders = list(by_name.values()), ("unseen", "train", "copies")

    heading = ["New classes", "Unrelated", "Faults", "Alarms: unseen", "training images", "near copies"]
    rows = [
        [each, *mean_of(results, "missed", each), *(mean_of(results, key, each) for key in folders)] for each in methods
    ]
    table(["Method", *heading], sorted(rows, key=lambda row: row[1]))
    table(
        ["Case", *heading, "Scenes found", "Least of gross faults caught"],
        [
            [
                name,
                *each["missed"][DEFAULT_METHOD],
                *(each.get(key, {}).get(DEFAULT_METHOD, "") for key in folders),
                each["scenes found"],
                min(one[3] for draws in each["poor"].values() for one in draws),
            ]
            for name, each in by_name.items()
        ],
    )
    rows = []
    for name in results[0]["poor"]:
        draws = np.array([one for each in results for one in each["poor"][name]])
        means, under = draws.mean(axis=0), f"{np.sum(draws[:, 3] < 85)} of {len(draws)}"
        rows.append([name, *means[:3], draws[:, 3].min(), under, means[4], means[5] if "strangers" in name else ""])
    table(["Folder", "Covered", "Dark", "Fogged", "Worst draw", "Under 85", "Alarms", "Strangers named"], rows)
    for key in ("clean set aside", "clean scenes", "worst class"):
        print(f"{key}: {np.nanmean([each[key] for each in results]):.2f}%")


if __name__ == "__main__":
    main()
