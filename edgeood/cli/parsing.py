"""Options that several commands share, and options that take several values."""

import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import click

from edgeood import names

Decorator = Callable[[Any], Any]

_NUMBER = re.compile(r"-?[\d.]+(e-?\d+)?(/[\d.]+)?")


class Command(click.Command):
    """Lets `--mean 0.5 0.5 0.5` and `--ood a b` stand for the option repeated, which is all that click has."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        repeated = {flag: each for each in self.params if each.multiple for flag in each.opts}
        spelled: list[str] = []
        flag = None
        for word in args:
            takes_paths = flag is not None and repeated[flag].type is click.STRING
            if flag is not None and (not word.startswith("-") if takes_paths else _NUMBER.fullmatch(word)):
                spelled += [word] if spelled[-1] == flag else [flag, word]
            else:
                spelled.append(word)
                flag = word if word in repeated else None
        return super().parse_args(ctx, spelled)


def fraction(text: str) -> float:
    numerator, _, denominator = text.partition("/")
    if denominator and float(denominator) == 0:
        raise ValueError(f"{text} divides by zero")
    return float(numerator) / float(denominator or 1)


def listed(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None and value != ()}


def call(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """What other libraries print goes to stderr, so that stdout holds results alone."""
    with redirect_stdout(sys.stderr):
        return function(*arguments, **given(options))


def _group(*options: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for each in reversed(options):
            function = each(function)
        return function

    return decorate


option = click.option
json_option = option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
gpu_option = option("--gpu", type=click.IntRange(0), metavar="N", help="Which GPU to use. Default: 0, if there is one.")
runtime_option = _group(
    option("--runtime", type=click.Choice(names.RUNTIMES), help="Default: the best one that works here."), gpu_option
)
report_option = option("--report", metavar="FILE", help="Also write an HTML page with charts and the worst mistakes.")
test_set_options = _group(
    option("--in", "inside", required=True, metavar="DIR", help="Fresh in-distribution images."),
    option("--ood", required=True, multiple=True, metavar="DIR...", help="Out-of-distribution sets."),
)
model_options = _group(
    option("--weights", metavar="FILE", help="A fine-tuned checkpoint of the named architecture."),
    option("--classes", metavar="FILE", help="Class names, one a line, in the order of the logits."),
    option("--logits", metavar="NAME", help="The output that holds the class scores, if several could."),
    option("--taps", type=listed, metavar="A,B", help="Modules or tensors to tap. See `edgeood inspect`."),
    option("--size", type=int, multiple=True, metavar="H W", help="The network's input size."),
    option("--resize", type=int, multiple=True, metavar="S | H W", help="Short side, or exact size, before the crop."),
    option("--crop", type=float, metavar="SHARE", help="The share of the short side to keep, instead of --resize."),
    option("--interpolation", metavar="NAME", help="bilinear, bicubic, nearest, lanczos, box or hamming."),
    option(
        "--mean",
        type=fraction,
        multiple=True,
        metavar="R G B",
        help="Of pixels scaled to 0..1. One value does for all.",
    ),
    option("--std", type=fraction, multiple=True, metavar="R G B", help="Likewise. 1/255 gives raw pixel values."),
    option("--channel-order", type=click.Choice(["rgb", "bgr"]), help="What the network takes. Default: rgb."),
)
method_option = option(
    "--method", metavar="M", help="blend (default), projection, cosine, gram, or one of docs/methods.md."
)
calibration_options = _group(
    option("--false-alarm-rate", type=float, metavar="SHARE", help="Of fresh in-distribution images. Default: 0.05."),
    option("--labels", type=click.Choice(names.LABELS), help="Default: true ones if they name the model's classes."),
    option("--precision", type=click.Choice(names.PRECISIONS), help="Default: fp32."),
    option(
        "--target", type=click.Choice(names.TARGETS), help="Whose INT8 form. Default: tensorrt with --engine, else cpu."
    ),
    runtime_option,
    option("--cache/--no-cache", default=None, help="Keep features on disk for later runs. Default: yes."),
    option("--max-gram-order", type=int, metavar="P", help="gram: the highest power, up to 10. Default: 8."),
    option("--cut-off", type=float, metavar="Q", help="gram: the quantile of the bounds. Default: 0.1."),
    option("--separate-diagonal", is_flag=True, default=None, help="gram: bound the diagonal on its own."),
    option("--act-norm", type=float, metavar="K", help="gram: divide activations by their K-norm."),
    option("--mode", type=click.Choice(["raw", "diff", "ratio"]), help="gram: compare with the best other class."),
    option("--gram-reduce", type=click.Choice(["max", "sum"]), help="gram: what becomes of a row. Default: max."),
    option(
        "--gram-tokens", type=click.Choice(["channels", "single"]), help="gram: a token's features as channels, or not."
    ),
)
