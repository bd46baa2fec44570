"""Options that several commands share, and options that take several values."""

import re
import sys
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from functools import partial
from typing import Any

import click

from edgeood import names
from edgeood.cli.reporting import one_message_for_a_failure, showing_messages

Decorator = Callable[[Any], Any]

_DEBUG = "edgeood.debug"
_NUMBER = re.compile(r"-?[\d.]+(e-?\d+)?(/[\d.]+)?")


class SeveralPaths(click.Option):
    """Takes all the words up to the next option."""


class Command(click.Command):
    """Adds --debug, and lets `--mean 0.5 0.5 0.5` and `--ood a b` stand for the option repeated, as click wants it."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params.append(debug_option())

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        repeatable = {flag: each for each in self.params if each.multiple for flag in each.opts}
        spelled: list[str] = []
        flag = None
        for word in args:
            if flag is not None and spelled[-1] != flag and _is_further_value(repeatable[flag], word):
                spelled += [flag, word]
            else:
                flag = word if word in repeatable else flag if spelled[-1:] == [flag] else None
                spelled.append(word)
        return super().parse_args(ctx, spelled)

    def invoke(self, ctx: click.Context) -> Any:
        with showing_messages(), nullcontext() if ctx.meta.get(_DEBUG) else one_message_for_a_failure():
            return super().invoke(ctx)


def debug_option() -> click.Option:
    """It may stand before or after the command's name."""

    def remember(ctx: click.Context, _: click.Parameter, value: bool) -> None:
        ctx.meta[_DEBUG] = value or ctx.meta.get(_DEBUG)

    return click.Option(["--debug"], is_flag=True, expose_value=False, callback=remember, help="Show tracebacks.")


def _is_further_value(option: click.Parameter, word: str) -> bool:
    if isinstance(option, SeveralPaths):
        return not word.startswith("-")
    return option.type is not click.STRING and bool(_NUMBER.fullmatch(word))


def fraction(text: str) -> float:
    numerator, _, denominator = text.partition("/")
    if denominator and float(denominator) == 0:
        raise ValueError(f"{text} divides by zero")
    return float(numerator) / float(denominator or 1)


def comma_list(name: str, kind: Callable[[str], Any] = str, **settings: Any) -> Decorator:
    """An option that takes A,B. Given twice, it takes both lists."""

    def join(_ctx: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> list[Any] | None:
        try:
            return [kind(part.strip()) for text in texts for part in text.split(",") if part.strip()] if texts else None
        except ValueError as error:
            raise click.BadParameter(str(error)) from error

    return click.option(name, multiple=True, callback=join, metavar="A,B", **settings)


def images_option(*names: str, **settings: Any) -> Decorator:
    """An option that names images. Given twice, it takes both."""

    def unwrap(_ctx: click.Context, _option: click.Parameter, paths: tuple[str, ...]) -> str | list[str] | None:
        return paths[0] if len(paths) == 1 else list(paths) or None

    return click.option(*names, multiple=True, callback=unwrap, **settings)


def _by_name(_ctx: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str] | None:
    if not all("=" in text for text in texts):
        raise click.BadParameter("it takes NAME=VALUES, like sizes=height,width")
    return dict(text.split("=", 1) for text in texts) or None


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None and value != ()}


def call(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """What other libraries print goes to stderr, so that stdout holds results alone."""
    with redirect_stdout(sys.stderr):
        return function(*arguments, **given(options))


def group(*options: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for each in reversed(options):
            function = each(function)
        return function

    return decorate


option = click.option
json_option = option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
gpu_option = option("--gpu", type=click.IntRange(0), metavar="N", help="Which GPU to use. Default: 0, if there is one.")
runtime_option = group(
    option("--runtime", type=click.Choice(names.RUNTIMES), help="Default: the best one that works here."), gpu_option
)
every_option = option("--every", type=click.IntRange(1), metavar="N", help="Take one in N of a video's frames.")
parts_options = group(
    every_option, option("--boxes", is_flag=True, help="Take the boxes of the images' YOLO label files.")
)
report_option = option("--report", metavar="FILE", help="Also write an HTML page with charts and the worst mistakes.")
inside_option = images_option("--in", "inside", required=True, metavar="DIR", help="Fresh in-distribution images.")
reject_option = images_option("--reject", metavar="DIR", help="Examples of what must be flagged. It may be repeated.")
ood_option = partial(
    option, "--ood", cls=SeveralPaths, multiple=True, metavar="DIR...", help="Out-of-distribution sets."
)
model_options = group(
    option("--kind", type=click.Choice(names.KINDS), help="What the model is. Default: as its graph shows."),
    option("--weights", metavar="FILE", help="A fine-tuned checkpoint of the named architecture."),
    option("--classes", metavar="FILE", help="Class names in the order of the logits: text, CSV, JSON or YAML."),
    option("--logits", metavar="NAME", help="The output that holds the class scores, if several could."),
    comma_list("--taps", help="Modules or tensors to tap. See `edgeood inspect`."),
    option("--size", type=int, multiple=True, metavar="H W", help="The network's input size."),
    option("--resize", type=int, multiple=True, metavar="S | H W", help="Short side, or exact size, before the crop."),
    option("--crop", type=float, metavar="SHARE", help="The share of the short side to keep, instead of --resize."),
    option("--letterbox/--no-letterbox", default=None, help="Fit the whole picture in, and pad the rest."),
    option("--pad-value", type=int, metavar="N", help="Of a letterbox's bars, from 0 to 255. Default: 114."),
    option(
        "--pad-after/--pad-around", default=None, help="Pad at the bottom and the right, or on both sides (default)."
    ),
    option("--interpolation", metavar="NAME", help="bilinear, bicubic, nearest, lanczos, box, hamming or opencv."),
    option(
        "--mean",
        type=fraction,
        multiple=True,
        metavar="R G B",
        help="Of pixels scaled to 0..1. One value does for all.",
    ),
    option("--std", type=fraction, multiple=True, metavar="R G B", help="Likewise. 1/255 gives raw pixel values."),
    option("--channel-order", type=click.Choice(["rgb", "bgr"]), help="What the network takes. Default: rgb."),
    option("--layout", type=click.Choice(["chw", "hwc"]), help="How a flat input holds a colour picture."),
    option(
        "--feed",
        multiple=True,
        callback=_by_name,
        metavar="NAME=VALUES",
        help="For a further input: a .npy file, or numbers and words like width,height. It may be repeated.",
    ),
    option("--bit-depth", type=int, metavar="N", help="Of pictures that come in 16 bits. Default: as --data shows."),
)
input_option = option(
    "--input", type=click.Choice(names.INPUTS), help="uint8 takes NHWC RGB frames, and normalises in the graph."
)
refusal_options = group(
    option(
        "--refusal-rate", type=float, metavar="SHARE", help="Of right answers. Default: twice the false-alarm rate."
    ),
    option("--max-error", type=float, metavar="SHARE", help="Of accepted answers, with 95% confidence, instead."),
)
second_opinion_option = option(
    "--second-opinion", metavar="MODEL", help="A general backbone to fuse in beside it, like hf:facebook/dinov2-small."
)
method_option = option(
    "--method", metavar="M", help="composite (default), projection, cosine, gram, or one of docs/methods.md."
)
calibration_options = group(
    parts_options,
    option("--false-alarm-rate", type=float, metavar="SHARE", help="Of fresh in-distribution images. Default: 0.05."),
    option("--labels", type=click.Choice(names.LABELS), help="Default: true ones if they name the model's classes."),
    option("--unseen", is_flag=True, help="The network was not trained on these images, so allow nothing for that."),
    option("--keep-strangers", is_flag=True, help="Keep images that are unlike the rest, or in a folder of no class."),
    option("--precision", type=click.Choice(names.PRECISIONS), help="Default: fp32."),
    option(
        "--target", type=click.Choice(names.TARGETS), help="Whose INT8 form. Default: tensorrt with --engine, else cpu."
    ),
    runtime_option,
    option("--cache/--no-cache", default=None, help="Keep features on disk for later runs. Default: yes."),
)
