"""`edgeood compare`."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from edgeood.arrays import Array
from edgeood.calibration.artifact import threshold_for
from edgeood.calibration.extraction import Extracted, tapped
from edgeood.calibration.labels import choose_labels
from edgeood.calibration.threshold import cross_fit, require_enough, worst_unless_finite
from edgeood.data.datasets import Dataset
from edgeood.data.opening import open_data
from edgeood.errors import EdgeoodError, NotApplicableError
from edgeood.evaluation import tables
from edgeood.evaluation.metrics import CONVENTIONS, separation
from edgeood.evaluation.sets import ScoredSet, count_seen, open_sets, require_images
from edgeood.evaluation.timing import interleave, ratio
from edgeood.graph.probe import Probe
from edgeood.options import GramOptions, StrPath, split_options
from edgeood.pipelines.calibrate import FALSE_ALARM_RATE
from edgeood.pipelines.preparation import Prepared, prepare
from edgeood.progress import log
from edgeood.scores import METHODS, check_methods, make_score
from edgeood.scores.base import Score, Statistics
from edgeood.scores.features import pooled_features
from edgeood.scores.rows import Rows, StoredGraph


@dataclass(frozen=True)
class Fitted:
    score: Score
    rows: Rows
    statistics: Statistics
    graph: StoredGraph

    @classmethod
    def of(cls, score: Score, rows: Rows, digests: Array, rate: float = FALSE_ALARM_RATE) -> "Fitted":
        # Ranking needs no threshold, so only a method that combines held-out measures pays for the folds.
        statistics = cross_fit(score, rows, digests, rate)[0] if score.measures > 1 else score.fit(rows)
        return cls(
            score, rows, statistics, StoredGraph(lambda op: score.combine(op, score.emit(op, statistics), statistics))
        )

    def __call__(self, rows: Rows) -> Array:
        return worst_unless_finite(np.concatenate([self.graph(block) for block in rows.blocks(self.score.block)])[:, 0])


def compare(
    model: Any,
    data: Any,
    inside: Any,
    ood: Any,
    *,
    methods: Sequence[str] | None = None,
    report: StrPath | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Rank `methods` (all, by default) from one pass of the network over each set. `options` are those of `export`."""
    model_options, settings, gram = split_options(options)
    wanted, rate = list(dict.fromkeys(methods or METHODS)), settings.false_alarm_rate or FALSE_ALARM_RATE
    check_methods(wanted, gram)
    dataset, opened = open_data(data), open_sets(inside, ood)
    prepared = prepare(model, dataset, model_options, settings)
    scores, declined = _applicable(wanted, prepared, gram)
    features = [*pooled_features(prepared.anatomy), *(each for score in scores.values() for each in score.own_features)]
    extractor = prepared.extractor(settings)

    with ExitStack() as stack:
        known, *sets = (stack.enter_context(extractor.extract(each, features)) for _, each in [("", dataset), *opened])
        records = known.records[known.usable]
        require_enough(len(records), rate, "usable")
        seen = {}
        for (name, _), each in zip(opened, sets, strict=True):
            require_images(name, len(each.usable))
            seen[name] = count_seen(name, each.records["digest"][each.usable], records["digest"])

        fitted, outcomes = {}, {}
        for method, score in scores.items():
            log.info("Fitting %s", method)
            kind = score.default_labels if settings.labels == "auto" else settings.labels
            labels, _ = choose_labels(dataset, records, prepared.source.classes, kind)
            fitted[method] = Fitted.of(score, known.rows(labels), records["digest"], rate)
            outcomes[method] = [fitted[method](each.rows()) for each in sets]
        overheads = _overheads(prepared, fitted)
        ranking = [
            {
                "method": method,
                **_figures([name for name, _ in opened], outcomes[method]),
                "overhead": overheads[method],
                "added_bytes": fitted[method].graph.weight_bytes,
            }
            for method in fitted
        ]
        ranking.sort(key=lambda each: (-each["tnr_at_95_tpr"], -each["auroc"], each["overhead"]))
        best = ranking[0]["method"]
        result = {
            "model": prepared.source.name,
            "runtime": extractor.runtime,
            "conventions": CONVENTIONS,
            "methods": ranking,
            "not_applicable": declined,
            "also_in_calibration": {name: count for name, count in seen.items() if count},
            "best": best,
            "command": _export_command(model, data, best, options),
        }
        if report is not None:
            threshold, _ = threshold_for(cross_fit(scores[best], fitted[best].rows, records["digest"], rate)[1], rate)
            _write_report(
                Path(report), result, prepared, fitted, list(zip(opened, sets, outcomes[best], strict=True)), threshold
            )
    return result


def _applicable(
    methods: list[str], prepared: Prepared, gram: GramOptions | None
) -> tuple[dict[str, Score], dict[str, str]]:
    scores, declined = {}, {}
    for method in methods:
        try:
            scores[method] = make_score(method, prepared.anatomy, gram)
        except NotApplicableError as reason:
            declined[method] = str(reason)
    if not scores:
        raise EdgeoodError(next(iter(declined.values())))
    return scores, declined


def _figures(names: list[str], scores: list[Array]) -> dict[str, Any]:
    each_set = [separation(scores[0], other) for other in scores[1:]]
    means = {figure: float(np.mean([each[figure] for each in each_set])) for figure in each_set[0]}
    return {**means, "ood": [{"name": name, **each} for name, each in zip(names[1:], each_set, strict=True)]}


def _overheads(prepared: Prepared, fitted: Mapping[str, Fitted]) -> dict[str, float]:
    """The network is loaded once for each distinct set of taps, and not once for each method."""
    image = prepared.source.network.probe_inputs[:1]
    logits = next(iter(fitted.values())).score.logits
    free = {logits, next(iter(fitted.values())).score.embedding}  # the network computes these anyway
    taps = {method: frozenset(each.graph.features) - free for method, each in fitted.items()}
    networks = {group: f"network {index}" for index, group in enumerate({frozenset(), *taps.values()})}
    calls: dict[str, Callable[[], object]] = {
        name: partial(Probe(tapped(prepared.model, [logits, *group])[0], optimise=True), image)
        for group, name in networks.items()
    }
    calls |= {
        method: partial(each.graph.probe, *map(each.rows[:1].read, each.graph.features))
        for method, each in fitted.items()
    }
    times = interleave(calls, 1.5)
    forward = times[networks[frozenset()]]
    return {
        method: max(ratio(times[networks[group]], forward)["median"], 1.0) + ratio(times[method], forward)["median"]
        for method, group in taps.items()
    }


def _export_command(model: Any, data: Any, method: str, options: Mapping[str, Any]) -> str:
    def word(value: Any, placeholder: str) -> str:
        return str(value) if isinstance(value, str | PathLike) else placeholder

    words = ["edgeood", "export", word(model, "MODEL"), "--data", word(data, "DATA"), "-o", "out", "--method", method]
    defaults = {"labels": "auto", "runtime": "auto", "cache": True, "separate_diagonal": False}
    for name, value in options.items():
        if value is None or value == defaults.get(name) or (method != "gram" and hasattr(GramOptions, name)):
            continue
        flag = f"--{name.replace('_', '-')}"
        if isinstance(value, bool):
            words.append(flag if value else f"--no-{name}")
        elif name in ("taps", "classes"):
            words += [flag, ",".join(value) if name == "taps" else word(value, "FILE")]
        else:
            words += [flag, *map(str, np.ravel(value))]
    return shlex.join(words)


def _write_report(
    path: Path,
    result: Mapping[str, Any],
    prepared: Prepared,
    fitted: Mapping[str, Fitted],
    outcomes: Sequence[tuple[tuple[str, Dataset], Extracted, Array]],
    threshold: float,
) -> None:
    from edgeood.evaluation.report import Report

    notes = tables.comparison_notes(result)
    sets = [ScoredSet(name, data, each.usable, scores, each.rows().labels) for (name, data), each, scores in outcomes]
    layered = next((each["method"] for each in result["methods"] if fitted[each["method"]].score.layers), None)
    if layered is not None:
        score, statistics = fitted[layered].score, fitted[layered].statistics
        trace = StoredGraph(lambda op: score.trajectory(op, statistics))
        blocks = (each.rows().sample(1024).blocks(score.block) for _, each, _ in outcomes)
        sets = [
            replace(one, trajectories=np.concatenate([*map(trace, rows)]))
            for one, rows in zip(sets, blocks, strict=True)
        ]
        notes.append(f"The trajectories are those of {layered}.")
    layers, source = fitted[layered].score.layers if layered else (), prepared.source
    title, table = f"Methods on {source.name}", tables.comparison_table(result)
    Report(title, table, notes, sets, result["best"], threshold, layers, source.input, source.classes.names).write(path)
