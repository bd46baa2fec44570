"""Choosing a constant: detection with each of its values, in %, on the cases that are not left out.

NAME is a module's constant, such as edgeood.scores.default.blend.PRIOR_IMAGES. Report on the cases that are left out.
"""

import ast
import tempfile
from functools import partial
from importlib import import_module

import numpy as np

import edgeood
from benchmarks.cases.loading import LEFT_OUT, MEAN, STD, arguments, over_cases, table

SETS = ("test", "new", "unrelated", "faults")


def measure(name, values, case):
    if case.name.startswith(LEFT_OUT):
        return None
    (module, _, constant), found = name.rpartition("."), []
    getattr(import_module(module), constant)  # or a misspelt one would change nothing, in silence
    for value in values:
        setattr(import_module(module), constant, value)
        with tempfile.TemporaryDirectory() as out:
            edgeood.export(case.model, case.labelled("unseen"), out, mean=MEAN, std=STD, runtime="cpu")
            results = [edgeood.load(out, "cpu")(case.images[each]) for each in SETS]
        found.append(
            [*(each.is_ood.mean() for each in results), *(1 - each.is_accepted.mean() for each in results[:2])]
        )
    return 100 * np.array(found)


def main():
    parser = arguments(__doc__)
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("values", nargs="+", type=ast.literal_eval)
    given = parser.parse_args()
    found = over_cases(partial(measure, given.name, given.values), given, [])
    means = np.mean([each for each in found.values() if each is not None], axis=0)
    heading = ["Value", "Flagged: normal", "new", "unrelated", "faults", "Refused: normal", "new"]
    table(heading, [[repr(value), *each] for value, each in zip(given.values, means, strict=True)])


if __name__ == "__main__":
    main()
