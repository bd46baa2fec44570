"""What a detector refuses and what it still lets through, beside a threshold on the softmax that refuses as much."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from edgeood.arrays import Array
from edgeood.data.datasets.batches import NO_GROUP
from edgeood.data.labels.classes import Classes
from edgeood.evaluation.sets import Answers, ScoredSet
from edgeood.results import Acceptance, Confusion, Gate

_CONFUSIONS = 10


def acceptance(sets: Sequence[ScoredSet], classes: Classes) -> Acceptance | None:
    """None unless the first set has labels, and some right answers."""
    inside = sets[0].answers
    if inside is None or inside.is_right is None or not inside.is_right.any():
        return None
    answers = [each.answers for each in sets if each.answers is not None]
    of_right = np.sort(inside.confidence[inside.is_right])
    refused = int(np.sum(inside.is_right & ~inside.is_accepted))
    least = of_right[refused] if refused < len(of_right) else np.inf
    gates = [each.is_accepted for each in answers], [each.confidence >= least for each in answers]
    ours, softmax = (_gate(inside.is_right, accepted) for accepted in gates)
    return Acceptance(ours, softmax, _confusions(sets, classes))


def is_right(scored: ScoredSet, labels: Array | None, classes: Classes) -> Array | None:
    """`labels` are true ones, if all the folders are classes. Where only some are, no answer in the others is right."""
    if labels is None and scored.data.group_names and (scored.groups != NO_GROUP).all():
        indices = classes.indices(scored.data.group_names)
        if any(each is not None for each in indices):
            labels = np.array([NO_GROUP if each is None else each for each in indices])[scored.groups]
    return None if labels is None else (labels == scored.predicted) & (labels != NO_GROUP)


def error_by_coverage(answers: Answers) -> dict[str, tuple[Array, Array]]:
    """For each gate, as it opens: the share of the images that is accepted, and the share of those that is wrong."""
    assert answers.is_right is not None
    accepted, curves = np.arange(1, len(answers.doubt) + 1), {}
    for name, refusal in (
        ("edgeood", np.where(answers.is_ood, np.inf, answers.doubt)),
        ("softmax", -answers.confidence),
    ):
        count = np.isfinite(refusal).sum()
        wrong = np.cumsum(~answers.is_right[np.argsort(refusal, kind="stable")])
        curves[name] = accepted[:count] / len(accepted), (wrong / accepted)[:count]
    return curves


def _gate(is_right: Array, accepted: Sequence[Array]) -> Gate:
    inside, *others = accepted
    return Gate(
        right_refused=float(np.mean(~inside[is_right])),
        accepted=float(inside.mean()),
        wrong_among_accepted=float(np.mean(~is_right[inside])) if inside.any() else None,
        mistakes_accepted=float(np.mean(inside[~is_right])) if not is_right.all() else None,
        ood_accepted=[float(each.mean()) for each in others],
    )


def _confusions(sets: Sequence[ScoredSet], classes: Classes) -> list[Confusion]:
    """An image is called by its folder or, where it has none, by its set."""
    counts: Counter[tuple[str, str, bool]] = Counter()
    for scored in sets:
        assert scored.answers is not None
        is_wrong = True if scored.answers.is_right is None else ~scored.answers.is_right
        folders = scored.data.group_names or (classes.names if scored is sets[0] else ())
        for row in np.flatnonzero(scored.answers.is_accepted & is_wrong):
            shown = folders[scored.groups[row]] if 0 <= scored.groups[row] < len(folders) else scored.name
            is_taught = scored is sets[0] and (scored.data.groups_are_indices or None not in classes.indices([shown]))
            counts[shown, classes.names[scored.predicted[row]], is_taught] += 1
    return [Confusion(*pair, count) for pair, count in counts.most_common(_CONFUSIONS)]
