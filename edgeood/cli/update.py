"""`edgeood update`."""

from typing import Any

import click

import edgeood
from edgeood.cli import parsing, printing
from edgeood.cli.parsing import call, json_option, option
from edgeood.results import GivenImages, UpdateResult


@click.command(cls=parsing.Command)
@click.argument("bundle", metavar="OUT")
@option("-o", "--out", metavar="NEW", help="Write here, and leave OUT as it is.")
@parsing.images_option("--data", metavar="DATA", help="Normal images, about 30 a condition. It may be repeated.")
@parsing.reject_option
@option("--false-alarm-rate", type=float, metavar="SHARE", help="Of fresh normal images, in every condition.")
@option("--threshold", type=float, metavar="T", help="The score above which to flag, instead of a rate.")
@parsing.refusal_options
@parsing.comma_list("--outputs", help="Outputs to add: p_value, trajectory, heatmap.")
@option("--keep-strangers", is_flag=True, help="Keep images of --data that are unlike the rest of it.")
@option("--replace", is_flag=True, help="Start afresh from --data, and forget the earlier images and examples.")
@option("--force", is_flag=True, help="Take --data as normal, whatever that costs in detection.")
@option("--undo", is_flag=True, help="Restore the version before the last update.")
@parsing.parts_options
@parsing.runtime_option
@json_option
def update(bundle: str, out: str | None, as_json: bool, **options: Any) -> None:
    """Change a detector's rate, or give it more images. It needs only OUT."""
    printing.show(call(edgeood.update, bundle, out, **options), as_json, _text)


def _text(result: UpdateResult) -> list[str]:
    both = result.before, result
    rows = [
        ["", "Before", "After"],
        ["Threshold", *(f"{each.threshold:.5g}" for each in both)],
        ["False alarms expected", *(f"{each.expected_false_alarm_rate:.1%}" for each in both)],
        *[["Right answers refused", *(_percent(each.expected_refusal_rate) for each in both)]]
        * (result.doubt_threshold is not None),
        *_flagged(result.normal, "normal images"),
        *_flagged(result.rejected, "examples to reject"),
        *(
            [f"Self-test: {fault} frames caught", *(f"{each.self_test[fault]:.0%}" for each in both)]
            for fault in result.self_test
            if fault in result.before.self_test
        ),
    ]
    return [*printing.detector(result), "", *printing.columns(rows)]


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _flagged(given: GivenImages | None, what: str) -> list[list[str]]:
    if given is None:
        return []
    return [[f"Flagged of these {given.images:,} {what}", f"{given.flagged_before:.1%}", f"{given.flagged_after:.1%}"]]
