"""False alarms and catches on the networks of cases.train, in %, at the threshold that an export would ship."""

from contextlib import ExitStack

import numpy as np

from benchmarks.cases import faults
from benchmarks.cases.loading import IMAGES_A_FAULT, LEFT_OUT, arguments, draw, over_cases, table
from edgeood.calibration.held_out.conformal import false_alarms, images_needed
from edgeood.evaluation.metrics import caught_at
from edgeood.scores import DEFAULT_METHOD
from edgeood.scores.verdict.stored import StoredScore

SETS = ("new", "unrelated", "faults", "mostly covered")
RATES = (0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001)
SCENES, COPIES = 60, 6
OUTLIERS, MOST_IMAGES = 0.05, 2000  # of a poor folder


class Trial:
    """One method, calibrated on one folder, at each rate that the folder can support."""

    def __init__(self, selection, score, rows):
        fit = selection.fit(score, selection.labelled_for(score)[0])
        self.set_aside, self.scenes = selection.set_aside, len(np.unique(selection.images.scenes))
        self.conditions, self.flagged, self.printed = len(fit.members), {}, {}
        fitted, held_out = fit.combined(score)
        stored = StoredScore(score, fitted)
        scores = {part: stored.of_rows(each) for part, each in rows.items()}
        self.missed = [100 - 100 * caught_at(scores["test"], scores[part], 0.05) for part in SETS[:3]]
        outliers = sum(each.outliers for each in fit.samples.conditions)
        for rate in (each for each in RATES if len(selection.records) >= images_needed(each)):
            threshold = fit.threshold(score, rate)
            self.flagged[rate] = {part: 100 * (each > threshold) for part, each in scores.items()}
            self.printed[rate] = false_alarms(held_out, threshold, outliers)

    def share(self, part, rate=0.05):
        return self.flagged[rate][part].mean()

    def is_in_range(self, rate=0.05):
        """Allowing for the test set's own sampling error."""
        low, high = self.printed[rate].range
        count, found = len(self.flagged[rate]["test"]), self.share("test", rate) / 100
        return low - 2 * np.sqrt(low / count) <= found <= high + 2 * np.sqrt(high / count)


def measure(case):
    with ExitStack() as stack:
        rows = {part: stack.enter_context(case.rows(part)) for part in ("test", *SETS)}

        def trials(data, methods=(DEFAULT_METHOD,)):
            with case.selected(data) as selection:
                return {each: Trial(selection, case.scores[each], rows) for each in methods}

        found, (normal, _) = {}, case.labelled("unseen")
        if "unseen" in case.images:
            found["unseen images"] = [trials(case.labelled("unseen"), case.scores)]
        if len(case.images["train"]) > 1:
            found["training images"] = [trials(case.images["train"], case.scores)]
        if "unseen" not in case.images:
            return found
        normal = draw(normal, MOST_IMAGES, 0) if len(normal) > MOST_IMAGES else normal
        count = round(OUTLIERS * len(normal))
        copies = faults.apply(faults.near_copy, draw(normal, SCENES, 0).repeat(COPIES, axis=0))
        faulty = np.concatenate([faults.apply(each, draw(normal, count, 9), 9) for each in faults.GROSS])
        folders = {
            "near copies": [draw(copies, len(copies), 1)],
            "30 images": [draw(normal, 30, seed) for seed in range(3)],
            "5% unrelated images": [np.concatenate([draw(case.images["unrelated"], count, 0), normal])],
            "5% faulty images": [np.concatenate([draw(faulty, count, 0), normal])],
        }
        return found | {name: list(map(trials, each)) for name, each in folders.items()}


def of(results, folder, method=DEFAULT_METHOD, rate=0.05):
    found = (one[method] for each in results for one in each.get(folder, ()) if method in one)
    return [each for each in found if rate in each.flagged]


def shares(trials, rate=0.05):
    return np.mean([[each.share(part, rate) for part in ("test", *SETS)] for each in trials], axis=0)


def report(results, methods):
    heading = ["False alarms", "New classes", "Unrelated", "Faults", "Mostly covered"]
    rows = []
    for folder in dict.fromkeys(name for each in results for name in each):
        trials = of(results, folder)
        gross = [each.flagged[0.05]["faults"][: len(faults.GROSS) * IMAGES_A_FAULT].mean() for each in trials]
        worst, in_range = max(each.share("test") for each in trials), sum(each.is_in_range() for each in trials)
        aside = np.mean([100 * len(each.set_aside) / (each.scenes + len(each.set_aside)) for each in trials])
        rows.append([folder, *shares(trials), min(gross), worst, f"{in_range} of {len(trials)}", aside])
    table(["Calibrated on", *heading, "Gross faults, worst", "Alarms, worst", "In the range", "Set aside"], rows)

    rows = []
    for rate in RATES:
        for method in (DEFAULT_METHOD, "blend"):
            if trials := of(results, "unseen images", method, rate):
                printed = 100 * np.mean([each.printed[rate].expected for each in trials])
                in_range = f"{sum(each.is_in_range(rate) for each in trials)} of {len(trials)}"
                alarms, *caught = shares(trials, rate)
                rows.append([f"{100 * rate:g}", method, f"{printed:.2f}", f"{alarms:.2f}", *caught, in_range])
    table(["Rate", "Method", "Printed", *heading, "In the range"], rows)

    rows = []
    for method in methods:
        unseen, training = (of(results, folder, method) for folder in ("unseen images", "training images"))
        if unseen:
            missed = np.mean([each.missed for each in unseen], axis=0)
            rows.append([method, *missed, shares(unseen)[0], shares(training)[0]])
    heading = ["Missed at 95% TPR: new", "unrelated", "faults", "False alarms: unseen images", "training images"]
    table(["Method", *heading], sorted(rows, key=lambda row: row[2]))


def main():
    parser = arguments(__doc__)
    parser.add_argument("--methods", nargs="+", default=[], help="besides the default and blend")
    given = parser.parse_args()
    methods = list(dict.fromkeys([DEFAULT_METHOD, "blend", *given.methods]))
    by_name = over_cases(measure, given, methods)
    rows = []
    for name, each in by_name.items():
        firsts = {folder: trials[0][DEFAULT_METHOD] for folder, trials in each.items()}
        cells = [firsts.get(folder) for folder in ("unseen images", "training images", "near copies", "30 images")]
        rows.append(
            [name, *(f"{one.share('test'):.1f} ({one.scenes}, {one.conditions})" if one else "" for one in cells)]
        )
    table(["False alarms (scenes, conditions)", "Unseen images", "Training images", "Near copies", "30 images"], rows)
    for title, is_left_out in (("Domains that were tuned on", False), ("Domains left out", True)):
        if results := [each for name, each in by_name.items() if name.startswith(LEFT_OUT) == is_left_out]:
            print(f"{title}: {len(results)} cases\n")
            report(results, methods)


if __name__ == "__main__":
    main()
