"""Results as text for people."""

import json
import shlex
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import click

from edgeood.errors import some_of
from edgeood.evaluation import tables
from edgeood.progress import printable
from edgeood.results import (
    BenchResult,
    BuildResult,
    CompareResult,
    DemoResult,
    DetectorSummary,
    EngineProblem,
    EngineSummary,
    EvaluateResult,
    ModelInfo,
    Record,
)

_R = TypeVar("_R", bound=Record)


def show(result: _R, as_json: bool, text: Callable[[_R], Iterable[str]]) -> None:
    click.echo(json.dumps(result) if as_json else "\n".join(map(printable, text(result))))


def columns(rows: Sequence[Sequence[str]], *, left: int = 1) -> list[str]:
    """The first `left` columns are set flush left, and the rest flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(cell.ljust(widths[i]) if i < left else cell.rjust(widths[i]) for i, cell in enumerate(row)).rstrip()
        for row in rows
    ]


def next_step(*words: object) -> list[str]:
    return ["", f"Next: {shlex.join(['edgeood', *map(str, words)])}"]


def detector(result: DetectorSummary) -> list[str]:
    missing = result.classes_without_images
    precision = result.precision + (f" for {result.target}" if result.target else "")
    if result.top1_agreement is not None:
        precision += f", top-1 agreement with float32 {result.top1_agreement:.1%}"
    source = f", from {result.threshold_from}" if result.threshold_from else ""
    rows = {
        "Model": f"{result.model}, {precision}",
        "Kind": result.kind
        + ("; if that is wrong, give --kind" if "set_aside" in result and "before" not in result else ""),
        "Frame": result.frame
        and "uint8 {size[0]}x{size[1]} {channels}, which the graph turns into:".format(**result.frame),
        "Input": _input(result.input),
        "Method": result.method,
        "Second opinion": result.second_opinion and _second_opinion(result.second_opinion),
        "Taps": ", ".join(result.taps),
        "Images": _images(result),
        "Labels": result.classes and result.labels,
        "Classes": result.classes
        and f"{result.classes_covered} of {result.classes} covered"
        + (f"; no image of {some_of(missing, 3)}" if missing else ""),
        "Threshold": f"{result.threshold:.5g}" + (", as given" if result.threshold_is_fixed else source),
        "False alarms": f"{result.expected_false_alarm_rate:.2%} expected" + _rate_range(result.false_alarm_range),
        **{
            f"Condition {number}": _condition(each)
            for number, each in enumerate(result.conditions, start=1)
            if len(result.conditions) > 1
        },
        "Refusals": result.doubt_threshold is not None and _refusals(result),
        "Rejects": result.rejected_examples and _rejects(result),
        **{f"Update {number}": _update(each) for number, each in enumerate(result.updates, start=1)},
        "Self-test": result.self_test
        and "caught " + ", ".join(f"{share:.0%} {fault}" for fault, share in result.self_test.items()),
        "Runtime": result.get("runtime"),
        "Outputs": ", ".join(f"{name} {shape}".replace("'", "") for name, shape in result.get("outputs", {}).items()),
        "Engine": (built := result.get("engine")) and _engine(built),
        "Files": ", ".join(result.get("files", ())),
    }
    return columns([(name, value) for name, value in rows.items() if value], left=2)


def network(result: ModelInfo) -> list[str]:
    rows = [["*" if tap.chosen else "", tap.name, tap.tensor, str(tap.shape), tap.pooling] for tap in result.candidates]
    return [
        f"{result.model}: {result.kind}, "
        + f"{result.classes} classes, " * bool(result.classes)
        + f"opset {result.opset}",
        f"Input: {_input(result.input)}",
        "",
        *columns([["", "Candidate", "Tensor", "Shape", "Pooling"], *rows], left=5),
        "",
        "* marks the taps chosen. --taps takes other modules or tensors.",
    ]


def engine(result: BuildResult) -> list[str]:
    return [f"Engine: {_engine(result)}", f"Files: {', '.join(result.files)}"]


def bench(result: BenchResult) -> list[str]:
    rows = [["Graph", "Batch", "Median ms", "p95 ms", "Images/s", "Fused / forward (quartiles)"]]
    for each in result.results:
        for graph in ("forward", "fused"):
            times = [f"{each[graph][name]:.2f}" for name in ("median_ms", "p95_ms")]
            ratio = "{median:.3f} ({low:.3f}-{high:.3f})".format(**each.ratio) if graph == "fused" else ""
            rows.append([graph, str(each.batch), *times, f"{each[graph]['images_per_second']:.1f}", ratio])
    where = result.runtime + (f" ({result.gpu})" if result.gpu else "")
    return [f"{result.model}, {result.method}, {result.precision}, on {where}", *columns(rows)]


def evaluation(result: EvaluateResult) -> list[str]:
    heading = f"{result.model}, {result.method}, on {result.runtime}"
    gates = []
    if (found := result.acceptance) is not None:
        gates = [*columns(tables.acceptance_table(result)), *_notes(tables.acceptance_notes(found)), ""]
    return [heading, *gates, *columns(tables.evaluation_table(result)), *_notes(tables.evaluation_notes(result))]


def comparison(result: CompareResult) -> list[str]:
    table, notes = columns(tables.comparison_table(result)), _notes(tables.comparison_notes(result))
    return [f"{result.model}, on {result.runtime}", *table, *notes, "", f"Next: {result.command}"]


def demo(result: DemoResult) -> list[str]:
    return [
        "A small CNN that knows the digits 0 to 6, with a detector fused into it.",
        "",
        *detector(result.export),
        "",
        *evaluation(result.evaluate),
        "",
        *bench(result.bench),
        "This network is tiny, so the score's fixed cost shows far more than on a real one.",
    ]


def _notes(notes: Sequence[str]) -> list[str]:
    return [
        "",
        *(line for note in notes for line in textwrap.wrap(note, 110, break_long_words=False, break_on_hyphens=False)),
    ]


def _images(result: DetectorSummary) -> str:
    parts = [
        f"{result.images:,}" + (f" of {result.scenes:,} scenes" if result.scenes not in (None, result.images) else "")
    ]
    parts += [f"{result.skipped_images:,} skipped"] if result.skipped_images else []
    parts += [f"{result.set_aside_images:,} set aside"] if result.set_aside_images else []
    return ", and ".join(parts)


def _condition(condition: Mapping[str, Any]) -> str:
    expected = f"{condition['scenes']:,} scenes, {condition['expected_false_alarm_rate']:.1%} false alarms expected"
    return expected + _rate_range(condition["false_alarm_range"])


def _second_opinion(cost: Mapping[str, Any]) -> str:
    added = f"adds {cost['milliseconds']:.1f} ms an image on the exporting CPU, for {cost['ratio']:.1f} times the time"
    return "{model} at {size[0]}x{size[1]}, which ".format(**cost) + added


def _refusals(result: DetectorSummary) -> str:
    goal = f", for at most {100 * result.max_error:g}% wrong among the accepted" if result.max_error else ""
    taught = f"{result.labelled_examples:,} labelled images" if result.labelled_examples else "no labels"
    return f"{result.expected_refusal_rate:.1%} of right answers expected{goal}; doubt is fitted on {taught}"


def _rejects(result: DetectorSummary) -> str:
    others = "" if result.rejects_caught is None else f"; about {result.rejects_caught:.0%} of others like them caught"
    return f"{result.rejected_examples:,} given{others}"


def _update(update: Mapping[str, Any]) -> str:
    given = [
        f"{update[kind]:,} {kind.replace('_', ' ')}" for kind in ("normal_images", "rejected_examples") if update[kind]
    ]
    return f"{update['time']}: " + ", ".join(
        [*given, f"rate {update['false_alarm_rate']:.2%}", f"threshold {update['threshold']:.5g}"]
    )


def _rate_range(ends: tuple[float, float] | None) -> str:
    return "" if ends is None else f"; with this many images, {ends[0]:.1%} to {ends[1]:.1%}"


def _input(spec: Mapping[str, Any]) -> str:
    from edgeood.data.preprocessing import Preprocessing

    steps = spec["preprocessing"]
    how = Preprocessing(**steps).describe() if steps else "preprocessing unknown, so only preprocessed arrays will do"
    return f"{spec['dtype']} {list(spec['shape'])}; {how}"


def _engine(built: EngineSummary | EngineProblem) -> str:
    if isinstance(built, EngineProblem):
        return " ".join(built.problem.split())
    text = f"{built.tensorrt} on {built.gpu or 'no GPU'}, batch 1 to {built.max_batch}"
    if difference := built.difference:
        return (
            f"{text}; against the graph, logits differ by {difference.logits:.1e} of their range, scores by "
            f"{difference.ood_score:.1e}, and {difference.same_verdicts:.0%} of verdicts agree"
        )
    return text + ("; built, but not run" if built.gpu is None else "")
