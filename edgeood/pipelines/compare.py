"""`edgeood compare`."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np

from edgeood.arrays import Array
from edgeood.calibration.deployed import DeployedNetwork, open_network
from edgeood.calibration.extraction import Extracted
from edgeood.calibration.fit import open_calibration_data
from edgeood.calibration.labels import choose_labels
from edgeood.calibration.threshold import cross_fit, require_enough, threshold_for
from edgeood.data.datasets import Dataset
from edgeood.errors import EdgeoodError, NotApplicableError, require_choice
from edgeood.evaluation import tables
from edgeood.evaluation.metrics import CONVENTIONS, separation
from edgeood.evaluation.overhead import estimate_overheads
from edgeood.evaluation.report import Report, report_path
from edgeood.evaluation.sets import ScoredSet, count_seen, open_sets, require_images
from edgeood.options import StrPath, flag
from edgeood.progress import log
from edgeood.recipe import OPTIONS, Recipe, require_method_options
from edgeood.request import Request
from edgeood.results import CompareResult, MethodRanking, SetSeparation
from edgeood.scores import METHODS
from edgeood.scores.base import Score, Statistics
from edgeood.scores.rows import Rows, StoredGraph
from edgeood.scores.stored import StoredScore

_TRACED_IMAGES = 1024  # of each set, for the report's trajectories


@dataclass(frozen=True)
class Fitted:
    score: Score
    rows: Rows
    statistics: Statistics
    stored: StoredScore

    @classmethod
    def of(cls, score: Score, rows: Rows, digests: Array, rate: float) -> "Fitted":
        # Ranking needs no threshold, so only a method that combines held-out measures pays for the folds.
        statistics = cross_fit(score, rows, digests, rate)[0] if score.measures > 1 else score.fit(rows)
        return cls(score, rows, statistics, StoredScore(score, statistics))


def compare(
    model: Any,
    data: Any,
    inside: Any,
    ood: Any,
    request: Request,
    *,
    methods: Sequence[str] | None,
    report: StrPath | None,
) -> CompareResult:
    page, recipes = report_path(report), _recipes(list(dict.fromkeys(methods or METHODS)), request.recipe)
    shared = next(iter(recipes.values()))  # they differ only in the method
    dataset, opened = open_calibration_data(data, shared), open_sets(inside, ood, None)
    network = open_network(model, dataset, shared, request)
    scores, declined = _applicable(recipes, network)
    extractor = network.extractor(list(scores.values()), request)

    with ExitStack() as stack:
        known = stack.enter_context(extractor.extract(dataset))
        records = known.records[known.usable]
        require_enough(len(records), shared.false_alarm_rate, "usable")
        extracted = [stack.enter_context(extractor.extract(each)) for _, each in opened]
        sets = [_unscored(name, data, each) for (name, data), each in zip(opened, extracted, strict=True)]
        seen = {each.name: count_seen(each.name, each.digests, records["digest"]) for each in sets}

        fitted, outcomes = {}, {}
        for method, score in scores.items():
            log.info("Fitting %s", method)
            labels, _ = choose_labels(dataset, records, network.source.classes, score.labels_for(shared.labels))
            fitted[method] = Fitted.of(score, known.rows(labels), records["digest"], shared.false_alarm_rate)
            outcomes[method] = [fitted[method].stored.of_rows(each.rows()) for each in extracted]
        overheads = estimate_overheads(network, {method: each.stored for method, each in fitted.items()}, known.rows())
        ranking = [
            _rank(each, sets, outcomes[each], overheads[each], fitted[each].stored.weight_bytes) for each in fitted
        ]
        ranking.sort(key=lambda each: (-each.tnr_at_95_tpr, -each.auroc, each.overhead))
        best = ranking[0].method
        result = CompareResult(
            model=network.source.name,
            runtime=extractor.runtime,
            conventions=CONVENTIONS,
            methods=ranking,
            not_applicable=declined,
            also_in_calibration={name: count for name, count in seen.items() if count},
            best=best,
            command=_export_command(model, data, best, request),
        )
        if page is not None:
            _, held_out = cross_fit(scores[best], fitted[best].rows, records["digest"], shared.false_alarm_rate)
            scored = [replace(each, scores=found) for each, found in zip(sets, outcomes[best], strict=True)]
            threshold, _ = threshold_for(held_out, shared.false_alarm_rate)
            _report(result, network, fitted, scored, extracted, threshold).write(page)
    return result


def _recipes(methods: Sequence[str], given: Mapping[str, Any]) -> dict[str, Recipe]:
    for method in methods:
        require_choice("--methods", method, METHODS)
    require_method_options([name for name in given if name not in OPTIONS], methods)
    return {method: Recipe().with_options({"method": method, **_options_for(method, given)}) for method in methods}


def _options_for(method: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Without those of other methods."""
    known = {*OPTIONS, *METHODS[method].Parameters.options()}
    return {name: value for name, value in given.items() if name in known}


def _applicable(recipes: Mapping[str, Recipe], network: DeployedNetwork) -> tuple[dict[str, Score], dict[str, str]]:
    scores, declined = {}, {}
    for method, recipe in recipes.items():
        try:
            scores[method] = recipe.make_score(network.anatomy)
        except NotApplicableError as reason:
            declined[method] = str(reason)
    if not scores:
        raise EdgeoodError(next(iter(declined.values())))
    return scores, declined


def _unscored(name: str, data: Dataset, extracted: Extracted) -> ScoredSet:
    usable = extracted.records[extracted.usable]
    require_images(name, len(usable))
    predicted, groups, digests = usable["predicted"], usable["group"], usable["digest"]
    return ScoredSet(
        name, data, extracted.usable, np.zeros(len(usable)), predicted, groups, digests, len(extracted.records)
    )


def _rank(method: str, sets: Sequence[ScoredSet], scores: Sequence[Array], overhead: float, size: int) -> MethodRanking:
    each_set = [separation(scores[0], other) for other in scores[1:]]
    means = {figure: float(np.mean([each[figure] for each in each_set])) for figure in each_set[0]}
    named = [SetSeparation(**each, name=one.name) for one, each in zip(sets[1:], each_set, strict=True)]
    return MethodRanking(**means, method=method, ood=named, overhead=overhead, added_bytes=size)


def _export_command(model: Any, data: Any, method: str, request: Request) -> str:
    def word(value: Any, placeholder: str) -> str:
        return str(value) if isinstance(value, str | PathLike) else placeholder

    words = ["edgeood", "export", word(model, "MODEL")]
    are_paths = isinstance(data, list | tuple) and all(isinstance(each, str | PathLike) for each in data)
    for each in data if are_paths else [data]:
        words += ["--data", word(each, "DATA")]
    words += ["-o", "out", "--method", method]
    for name, value in (vars(request.model) | _options_for(method, request.recipe) | vars(request.runtime)).items():
        if value is None or value is False or (name, value) == ("runtime", "auto"):
            continue
        if value is True:
            words.append(flag(name))
        elif name in ("taps", "classes"):
            words += [flag(name), ",".join(value) if name == "taps" else word(value, "FILE")]
        else:
            words += [flag(name), *map(str, value if isinstance(value, tuple) else [value])]
    return shlex.join(words + ([] if request.cache else ["--no-cache"]))


def _report(
    result: CompareResult,
    network: DeployedNetwork,
    fitted: Mapping[str, Fitted],
    sets: Sequence[ScoredSet],
    extracted: Sequence[Extracted],
    threshold: float,
) -> Report:
    notes = tables.comparison_notes(result)
    layered = next((each.method for each in result.methods if fitted[each.method].score.layers), None)
    if layered is not None:
        score, statistics = fitted[layered].score, fitted[layered].statistics
        trace = StoredGraph(lambda op: score.trajectory(op, statistics))
        blocks = (each.rows().sample(_TRACED_IMAGES).blocks(score.block) for each in extracted)
        sets = [
            replace(one, trajectories=np.concatenate([*map(trace, rows)]))
            for one, rows in zip(sets, blocks, strict=True)
        ]
        notes.append(f"The trajectories are those of {layered}.")
    return Report(
        title=f"Methods on {network.source.name}",
        table=tables.comparison_table(result),
        notes=notes,
        sets=sets,
        method=result.best,
        threshold=threshold,
        layers=fitted[layered].score.layers if layered else (),
        spec=network.source.input,
        class_names=network.source.classes.names,
    )
