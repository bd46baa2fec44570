"""Results as rows of text, for the terminal and for the report."""

from collections.abc import Mapping
from typing import Any

from edgeood.results import CompareResult, EvaluateResult

Table = list[list[str]]  # the first row is the heading

_FIGURES = {"auroc": "AUROC", "tnr_at_95_tpr": "TNR at 95% TPR", "fpr95": "FPR95", "aupr": "AUPR"}


def percent(figures: Mapping[str, Any], name: str) -> str:
    interval = figures.get("intervals", {}).get(name)
    return f"{100 * figures[name]:.1f}" + (f" ({100 * interval[0]:.1f}-{100 * interval[1]:.1f})" if interval else "")


def evaluation_table(result: EvaluateResult) -> Table:
    columns = {**_FIGURES, "detection_rate": "Flagged"}
    rows = [[each.name, str(each.images), *(percent(each, name) for name in columns)] for each in result.ood]
    inside = result.inside
    own = [inside.name, str(inside.images), *[""] * len(_FIGURES), percent(inside, "false_alarm_rate")]
    return [["Set", "Images", *columns.values()], own, *rows]


def evaluation_notes(result: EvaluateResult) -> list[str]:
    inside = result.inside
    notes = [
        "Figures are in %, with 95% intervals. Flagged is at the shipped threshold: the false-alarm rate "
        "in the first row, and the detection rate in the others.",
        result.conventions,
    ]
    if inside.accuracy_on_accepted is not None:
        accepted, overall = percent(inside, "accuracy_on_accepted"), percent(inside, "accuracy")
        notes.append(f"Accuracy is {accepted}% on the accepted images, and {overall}% on all.")
    for each in (inside, *result.ood):
        if each.also_in_calibration:
            notes.append(f"{each.also_in_calibration} images of {each.name} were also calibration images.")
        if each.unreadable:
            notes.append(f"{each.unreadable} unreadable images of {each.name} are left out.")
    return notes


def comparison_table(result: CompareResult) -> Table:
    rows = [
        [
            each.method,
            *(percent(each, name) for name in _FIGURES),
            f"{each.overhead:.2f}",
            f"{each.added_bytes / 1e6:.2f}",
        ]
        for each in result.methods
    ]
    return [["Method", *_FIGURES.values(), "Fused / forward", "Added MB"], *rows]


def comparison_notes(result: CompareResult) -> list[str]:
    return [
        "Figures are in %, averaged over the OOD sets and ranked by TNR, then AUROC. Fused / forward is an estimate "
        "for batch 1 on the CPU, from the taps and the score timed apart; `edgeood bench` times the real graph.",
        result.conventions,
        *(f"Not applicable: {reason.splitlines()[0]}" for reason in result.not_applicable.values()),
        *(
            f"{count} images of {name} were also calibration images."
            for name, count in result.also_in_calibration.items()
        ),
    ]
