"""The `edgeood` command."""

import gc
import signal
from typing import Any

import click

import edgeood
from edgeood import names
from edgeood.cli import cameras, explain, parsing, printing, serving, update
from edgeood.cli.method_options import CommandWithMethodOptions
from edgeood.cli.parsing import call, json_option, option
from edgeood.cli.predict import Form, print_predictions
from edgeood.errors import EdgeoodError


class _Group(click.Group):
    command_class = parsing.Command


_DATA_HELP = "The images that the model is meant for: a folder, a video, a .npy file or a glob. It may be repeated."


@click.group(
    cls=_Group,
    params=[parsing.debug_option()],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(edgeood.__version__, prog_name="edgeood")
def cli() -> None:
    """Make an image model say "unknown": fuse out-of-distribution detection into its ONNX graph or TensorRT engine.

    MODEL is timm:NAME, torchvision:NAME, hf:NAME, a .onnx or .pt2 file, or package.module:function.
    """


@cli.command()
@option("-o", "--out", metavar="OUT", help="Keep the exported detector here.")
@json_option
def demo(out: str | None, as_json: bool) -> None:
    """Export, evaluate and time a small digit classifier."""
    from edgeood.demo.run import demo

    printing.show(call(demo, out), as_json, printing.demo)


@cli.command(cls=CommandWithMethodOptions)
@click.argument("model")
@parsing.images_option("--data", metavar="DATA", help=_DATA_HELP)
@option("-o", "--out", required=True, metavar="OUT", help="The folder to write.")
@option("--calibration", metavar="FILE", help="A file from `edgeood calibrate`, instead of --data.")
@parsing.reject_option
@parsing.refusal_options
@parsing.second_opinion_option
@parsing.method_option
@parsing.comma_list("--outputs", help="More outputs: p_value, trajectory, heatmap.")
@parsing.input_option
@option(
    "--frame",
    type=int,
    multiple=True,
    metavar="H W",
    help="The graph takes uint8 frames of this size, and resizes them.",
)
@option("--frame-order", type=click.Choice(names.FRAME_ORDERS), help="Of those frames' channels. Default: rgb.")
@option("--engine", is_flag=True, help="Also build a TensorRT engine.")
@parsing.model_options
@parsing.calibration_options
@json_option
def export(model: str, data: Any, out: str, as_json: bool, **options: Any) -> None:
    """Write one graph with logits, an OOD score and a verdict."""
    result = call(edgeood.export, model, data, out, **options)
    printing.show(result, as_json, lambda _: printing.detector(result) + printing.next_step("predict", out, "IMAGES"))


@cli.command(cls=CommandWithMethodOptions)
@click.argument("model")
@parsing.images_option("--data", required=True, metavar="DATA", help=_DATA_HELP)
@option("-o", "--out", required=True, metavar="FILE", help="The file to write.")
@parsing.reject_option
@parsing.refusal_options
@parsing.second_opinion_option
@parsing.method_option
@parsing.input_option
@parsing.model_options
@parsing.calibration_options
@json_option
def calibrate(model: str, data: Any, out: str, as_json: bool, **options: Any) -> None:
    """Save the statistics, to export later without the images."""
    result = call(edgeood.calibrate, model, data, out, **options)
    weights = ["--weights", options["weights"]] if options["weights"] else []
    frames = ["--input", options["input"]] if options["input"] else []
    feeds = [word for name, value in (options["feed"] or {}).items() for word in ("--feed", f"{name}={value}")]
    step = printing.next_step("export", model, *weights, *frames, *feeds, "--calibration", out, "-o", "out")
    printing.show(result, as_json, lambda _: printing.detector(result) + step)


@cli.command()
@click.argument("out")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@parsing.every_option
@option("--copy-flagged", metavar="DIR", help="Also copy the flagged images there. Nothing is replaced.")
@parsing.runtime_option
@option("--csv", "as_csv", is_flag=True, help="Print the result as CSV.")
@json_option
def predict(
    out: str,
    inputs: tuple[str, ...],
    every: int | None,
    copy_flagged: str | None,
    as_csv: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Score images, videos, folders and .npy files.

    Each line has the verdict, the score, the doubt, the confidence, the label, a flag's cause and reason, and the path.
    """
    if as_csv and as_json:
        raise EdgeoodError("Give either --csv or --json.")
    detector = call(edgeood.load, out, **options)
    form: Form = "csv" if as_csv else "json" if as_json else "table"
    if unreadable := print_predictions(detector, inputs, form, every=every or 1, copy_flagged=copy_flagged):
        raise EdgeoodError(f"{unreadable} of the images could not be read, and count as flagged. Mend or remove them.")


@cli.command()
@click.argument("model", metavar="MODEL|OUT")
@parsing.model_options
@json_option
def inspect(model: str, as_json: bool, **options: Any) -> None:
    """List a model's taps, or describe an exported detector."""
    result = call(edgeood.inspect, model, **options)
    printing.show(result, as_json, printing.network if "candidates" in result else printing.detector)


@cli.command()
@click.argument("out")
@option("--opt-batch", type=int, help="The batch size to tune for. Default: 1.")
@option("--max-batch", type=int, help="The largest batch. Default: 32.")
@parsing.gpu_option
@json_option
def build(out: str, as_json: bool, **options: Any) -> None:
    """Build OUT/model.engine for this machine's GPU."""
    printing.show(call(edgeood.build, out, **options), as_json, printing.engine)


@cli.command()
@click.argument("out")
@parsing.comma_list("--batch-sizes", int, help="Default: 1,4,16.")
@option("--seconds", type=click.FloatRange(0, 3600), help="Of timing at each size. Default: 5.")
@parsing.runtime_option
@json_option
def bench(out: str, as_json: bool, **options: Any) -> None:
    """Time the fused graph against the bare network."""
    printing.show(call(edgeood.bench, out, **options), as_json, printing.bench)


@cli.command()
@click.argument("out")
@parsing.inside_option
@parsing.ood_option()
@parsing.report_option
@parsing.parts_options
@parsing.runtime_option
@json_option
def evaluate(out: str, inside: Any, ood: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Measure how well an exported detector detects."""
    printing.show(call(edgeood.evaluate, out, inside, list(ood), **options), as_json, printing.evaluation)


@cli.command(cls=CommandWithMethodOptions)
@click.argument("model")
@parsing.images_option("--data", required=True, metavar="DATA", help="Calibration images.")
@parsing.inside_option
@parsing.ood_option(required=True)
@parsing.comma_list("--methods", help="Default: all.")
@parsing.report_option
@parsing.model_options
@parsing.calibration_options
@json_option
def compare(model: str, data: Any, inside: Any, ood: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Rank the methods on your model and images."""
    printing.show(call(edgeood.compare, model, data, inside, list(ood), **options), as_json, printing.comparison)


cli.add_command(update.update)
cli.add_command(explain.explain)
cli.add_command(cameras.watch)
cli.add_command(cameras.record)
cli.add_command(serving.triton)
cli.add_command(serving.deepstream)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a stopped job tidies up as Ctrl-C does
    gc.set_threshold(20_000)  # at the usual 700, collecting among torch's and ONNX's objects takes a tenth of an export
    cli()
