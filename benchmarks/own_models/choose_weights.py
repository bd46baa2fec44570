"""Choose the default method's weights with one domain left out at a time, and print the left-out miss rates in %.

The guards and the offsets by class take no part.
"""

import itertools
from dataclasses import replace

import numpy as np
from cases import arguments, over_cases, table
from measure import SETS

from edgeood.evaluation.metrics import caught_at
from edgeood.scores import composite
from edgeood.scores.rows import StoredGraph

# Each part's choices for agreement, confidence, margin, shortfall, texture and picture, and then the parts' weights.
CLASS = [[1.5], [0, 0.5], [1, 2, 3], [0], [0, 0.5, 1], [0]]
CONTENT = [[1.5], [0.5], [0, 1], [0.75, 1.5], [0.5, 1, 1.5], [0, 1]]
QUALITY = [[0], [0], [0], [0], [0.5, 1], [1]]
PART_WEIGHTS = [[1], [0.8, 1], [0.45, 0.6, 0.75]]
CANDIDATES = list(itertools.product(*(itertools.product(*each) for each in (CLASS, CONTENT, QUALITY, PART_WEIGHTS))))
IMPORTANCE = [2, 1, 1]  # of the sets; new classes are the commonest complaint


def measures_of(case):
    """Held-out measures of the calibration images, then the measures of the test images and of each set."""
    score, seen = case.scores["composite"], []
    fit_combination = score.fit_combination
    score.fit_combination = lambda measures: seen.append(measures) or fit_combination(measures)
    with case.selected(case.labelled("unseen")) as selection:
        statistics = selection.fit(score, selection.labelled_for(score)[0]).statistics
    graph = StoredGraph(lambda op: score.emit(op, statistics))
    for part in ("test", *SETS):
        with case.rows(part) as rows:
            seen.append(graph(rows))
    return [each[:, composite.MIXTURE.measured] for each in seen]


def miss_rates(case):
    """[candidates, sets]."""
    held_out, *sets = measures_of(case)
    rates = []
    for recipes, group in itertools.groupby(CANDIDATES, key=lambda each: each[:3]):
        mixing, offset = replace(composite.MIXTURE, recipes=np.array(recipes, float)).fit_parts(held_out)
        parts = [each @ mixing + offset for each in sets]
        for *_, weights in group:
            inside, *outside = ((each * weights).max(axis=1) for each in parts)
            rates.append([100 - 100 * caught_at(inside, each, 0.05) for each in outside])
    return np.array(rates)


def main():
    found = over_cases(miss_rates, arguments(__doc__).parse_args(), ["composite"])
    rates, domains = np.array(list(found.values())), np.array([name.partition("-")[0] for name in found])

    def best_on(is_used):
        return (rates[is_used].mean(axis=0) @ IMPORTANCE).argmin()

    left_out = {each: rates[domains == each, best_on(domains != each)] for each in dict.fromkeys(domains)}
    shipped = CANDIDATES.index(
        (*map(tuple, composite.MIXTURE.recipes.tolist()), tuple(composite.MIXTURE.weights.tolist()))
    )
    best = best_on(domains != "")
    rows = [[f"{domain} left out", *each.mean(axis=0)] for domain, each in left_out.items()]
    rows.append(["All cases, each left out", *np.concatenate(list(left_out.values())).mean(axis=0)])
    rows += [
        ["The best on all, so no result", *rates[:, best].mean(axis=0)],
        ["Shipped, likewise", *rates[:, shipped].mean(axis=0)],
    ]
    table(["Weights", "New classes", "Unrelated", "Faults"], rows)
    print("The best on all:", *CANDIDATES[best])


if __name__ == "__main__":
    main()
