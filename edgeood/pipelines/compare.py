"""`edgeood compare`."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np

from edgeood.arrays import Array
from edgeood.bundle.overhead import estimate_overheads
from edgeood.calibration.features.deployed import DeployedNetwork, open_network
from edgeood.calibration.features.extraction import Extracted
from edgeood.calibration.fit import open_calibration_data
from edgeood.calibration.threshold.selection import Selection, select
from edgeood.data.datasets.batches import Dataset
from edgeood.data.datasets.opening import Sampled
from edgeood.errors import EdgeoodError, NotApplicableError, require_choice
from edgeood.evaluation import tables
from edgeood.evaluation.metrics import CONVENTIONS, caught_at, separation
from edgeood.evaluation.report import Report, report_path
from edgeood.evaluation.sets import ScoredSet, count_seen, open_sets, require_images
from edgeood.options import StrPath, flag
from edgeood.progress import log
from edgeood.recipe import OPTIONS, Recipe, require_method_options
from edgeood.request import Request
from edgeood.results import CompareResult, MethodRanking, SetSeparation
from edgeood.scores import METHODS
from edgeood.scores.core.base import Score
from edgeood.scores.core.rows import Rows, StoredGraph
from edgeood.scores.verdict.combined import Fitted
from edgeood.scores.verdict.stored import StoredScore

_OPPOSITES = {"letterbox": "--no-letterbox", "pad_after": "--pad-around"}
_TRACED_IMAGES = 1024  # of each set, for the report's trajectories


@dataclass(frozen=True)
class Candidate:
    score: Score
    rows: Rows
    fitted: Fitted
    stored: StoredScore

    @classmethod
    def of(cls, score: Score, selection: Selection) -> "Candidate":
        rows, _ = selection.labelled_for(score)
        # Ranking needs no threshold, so only a method that combines held-out measures pays for the folds.
        if score.measure_count == 1:
            fitted = Fitted(score.fit(rows))
        else:
            fitted, _ = selection.fit(score, rows).combined(score)
        return cls(score, rows, fitted, StoredScore(score, fitted))

    def threshold(self, selection: Selection) -> float:
        return selection.fit(self.score, self.rows).threshold(self.score, selection.recipe.false_alarm_rate)


def compare(
    model: Any,
    data: Sampled,
    inside: Any,
    ood: Any,
    request: Request,
    *,
    methods: Sequence[str] | None,
    report: StrPath | None,
) -> CompareResult:
    page, recipes = report_path(report), _recipes(list(dict.fromkeys(methods or METHODS)), request.recipe)
    shared = next(iter(recipes.values()))  # they differ only in the method
    dataset = open_calibration_data(data, shared)
    opened = open_sets(inside, ood, None, every=data.every, boxes=data.boxes)
    if len(opened) == 1:
        raise EdgeoodError("Give at least one set of out-of-distribution images with --ood.")
    network = open_network(model, dataset, shared, request)
    scores, declined = _applicable(recipes, network)
    extractor = network.extractor(list(scores.values()), request)

    with ExitStack() as stack:
        selection = stack.enter_context(select(network.anatomy, network.source.classes, extractor, dataset, shared))
        network = replace(network, source=replace(network.source, classes=selection.classes))
        extracted = [stack.enter_context(extractor.extract(each)) for _, each in opened]
        sets = [_unscored(name, data, each) for (name, data), each in zip(opened, extracted, strict=True)]
        seen = {each.name: count_seen(each.name, each.digests, selection.records["digest"]) for each in sets}

        fitted, outcomes = {}, {}
        for method, score in scores.items():
            log.info("Fitting %s", method)
            fitted[method] = Candidate.of(score, selection)
            outcomes[method] = [fitted[method].stored.of_rows(each.rows()) for each in extracted]
        extractor.unload()
        overheads = estimate_overheads(network, {method: (each.score, each.fitted) for method, each in fitted.items()})
        rate = shared.false_alarm_rate
        ranking = [_rank(each, sets, outcomes[each], rate, overheads[each], fitted[each].stored) for each in fitted]
        ranking.sort(key=lambda each: (-each.caught, -each.auroc, each.overhead))
        best = ranking[0].method
        result = CompareResult(
            model=network.source.name,
            runtime=extractor.runtime,
            conventions=CONVENTIONS,
            false_alarm_rate=rate,
            methods=ranking,
            not_applicable=declined,
            also_in_calibration={name: count for name, count in seen.items() if count},
            best=best,
            command=_export_command(model, data, best, request),
        )
        if page is not None:
            scored = [replace(each, scores=found) for each, found in zip(sets, outcomes[best], strict=True)]
            _report(result, network, fitted, scored, extracted, fitted[best].threshold(selection)).write(page)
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


def _rank(
    method: str, sets: Sequence[ScoredSet], scores: Sequence[Array], rate: float, overhead: float, stored: StoredScore
) -> MethodRanking:
    inside = scores[0]
    each_set = [
        SetSeparation(**separation(inside, outside), name=one.name, caught=caught_at(inside, outside, rate))
        for one, outside in zip(sets[1:], scores[1:], strict=True)
    ]
    means = {figure: float(np.mean([each[figure] for each in each_set])) for figure in each_set[0] if figure != "name"}
    return MethodRanking(**means, method=method, ood=each_set, overhead=overhead, added_bytes=stored.weight_bytes)


def _export_command(model: Any, sampled: Sampled, method: str, request: Request) -> str:
    def word(value: Any, placeholder: str) -> str:
        return str(value) if isinstance(value, str | PathLike) else placeholder

    words, data = ["edgeood", "export", word(model, "MODEL")], sampled.data
    are_paths = isinstance(data, list | tuple) and all(isinstance(each, str | PathLike) for each in data)
    for each in data if are_paths else [data]:
        words += ["--data", word(each, "DATA")]
    words += ["--every", str(sampled.every)] * (sampled.every != 1) + ["--boxes"] * sampled.boxes
    words += ["-o", "out", "--method", method]
    for name, value in (vars(request.model) | _options_for(method, request.recipe) | vars(request.runtime)).items():
        if value is False and name in _OPPOSITES:
            words.append(_OPPOSITES[name])
        if name == "feed":
            words += [each for key, fed in value.items() for each in ("--feed", f"{key}={word(fed, 'VALUES')}")]
        if value is None or value is False or name == "feed" or (name, value) == ("runtime", "auto"):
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
    fitted: Mapping[str, Candidate],
    sets: Sequence[ScoredSet],
    extracted: Sequence[Extracted],
    threshold: float,
) -> Report:
    notes = tables.comparison_notes(result)
    layered = next((each.method for each in result.methods if fitted[each.method].score.layers), None)
    if layered is not None:
        score, statistics = fitted[layered].score, fitted[layered].fitted.statistics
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
