"""Results as rows of text, for the terminal and for the report."""

from collections.abc import Mapping
from typing import Any

from edgeood.errors import some_of
from edgeood.results import Acceptance, CompareResult, EvaluateResult

Table = list[list[str]]  # the first row is the heading

_CLASSES_SHOWN = 20  # --json has them all
_CONFUSIONS_SHOWN = 5
_GATE = {
    "right_refused": "Right answers refused",
    "wrong_among_accepted": "Wrong among the accepted",
    "mistakes_accepted": "Accepted of the model's mistakes",
}
_FIGURES = {"auroc": "AUROC", "tnr_at_95_tpr": "TNR at 95% TPR", "fpr95": "FPR95", "aupr": "AUPR"}


def percent(figures: Mapping[str, Any], name: str) -> str:
    interval = figures.get("intervals", {}).get(name)
    return f"{100 * figures[name]:.1f}" + (f" ({100 * interval[0]:.1f}-{100 * interval[1]:.1f})" if interval else "")


def acceptance_table(result: EvaluateResult) -> Table:
    assert result.acceptance is not None
    gates = result.acceptance.edgeood, result.acceptance.softmax
    rows = {name: [each[key] for each in gates] for key, name in _GATE.items()}
    rows |= {
        f"Accepted of {each.name}": [gate.ood_accepted[index] for gate in gates]
        for index, each in enumerate(result.ood)
    }
    shown = [
        [name, *("-" if each is None else f"{100 * each:.1f}" for each in shares)] for name, shares in rows.items()
    ]
    return [["In %", "is_accepted", "A softmax threshold"], *shown]


def acceptance_notes(acceptance: Acceptance) -> list[str]:
    pairs = [
        f"{'' if each.is_taught else 'untaught '}{each.shown} taken for {each.taken_for} ({each.images})"
        for each in acceptance.confusions
    ]
    return [
        f"Commonest accepted mistakes: {'; '.join(pairs[:_CONFUSIONS_SHOWN])}." if pairs else "No mistake is accepted."
    ]


def evaluation_table(result: EvaluateResult) -> Table:
    columns = {"detection_rate": "Flagged", **(_FIGURES if result.ood else {})}
    rows = [[each.name, str(each.images), *(percent(each, name) for name in columns)] for each in result.ood]
    inside = result.inside
    own = [inside.name, str(inside.images), percent(inside, "false_alarm_rate"), *[""] * (len(columns) - 1)]
    return [["Set", "Images", *columns.values()], own, *rows]


def evaluation_notes(result: EvaluateResult) -> list[str]:
    inside = result.inside
    rates = (f"{each.name} {each.false_alarm_rate:.1%} of {each.images}" for each in inside.by_class)
    notes = [
        "Figures are in %, with 95% intervals. Flagged is at the shipped threshold: the false-alarm rate in the first "
        "row" + (", and the detection rate in the others." if result.ood else "."),
        *[f"False alarms by {inside.classes_are} class, highest first: {some_of(rates, _CLASSES_SHOWN)}."]
        * bool(inside.by_class),
        *([result.conventions] if result.ood else []),
    ]
    if inside.accuracy_on_accepted is not None:
        accepted, overall = percent(inside, "accuracy_on_accepted"), percent(inside, "accuracy")
        notes.append(f"Accuracy is {accepted}% on the accepted images, and {overall}% on all.")
    for each in (inside, *result.ood):
        if each.also_in_calibration:
            notes.append(_also_in_calibration(each.name, each.also_in_calibration))
        if each.also_rejected:
            notes.append(
                f"Given as examples to reject, and so sure to be flagged: {each.also_rejected} of {each.name}."
            )
        if each.unreadable:
            notes.append(f"Left out of {each.name} as unreadable: {each.unreadable}.")
    return notes


def comparison_table(result: CompareResult) -> Table:
    sets = [f"Set {number}" for number in range(1, len(result.methods[0].ood) + 1)]
    rows = [
        [
            each.method,
            percent(each, "caught"),
            *(percent(one, "caught") for one in each.ood),
            *(percent(each, name) for name in ("auroc", "aupr")),
            f"{each.overhead:.2f}",
            f"{each.added_bytes / 1e6:.2f}",
        ]
        for each in result.methods
    ]
    return [["Method", "Caught", *sets, "AUROC", "AUPR", "Fused / forward", "Added MB"], *rows]


def comparison_notes(result: CompareResult) -> list[str]:
    return [
        "; ".join(f"Set {number} is {each.name}" for number, each in enumerate(result.methods[0].ood, start=1)) + ".",
        "Figures are in %. Methods are ranked by the mean share of the sets that they catch at "
        f"{100 * result.false_alarm_rate:g}% false alarms, then by mean AUROC. Fused / forward is a short timing at "
        "batch 1 on the CPU; `edgeood bench` takes longer over it.",
        result.conventions,
        *(f"Not applicable: {reason.splitlines()[0]}" for reason in result.not_applicable.values()),
        *(_also_in_calibration(name, count) for name, count in result.also_in_calibration.items()),
    ]


def _also_in_calibration(name: str, count: int) -> str:
    if count == 1:
        return f"1 image of {name} was also a calibration image."
    return f"{count} images of {name} were also calibration images."
