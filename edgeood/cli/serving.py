"""The commands that write files for Triton and DeepStream."""

from typing import Any

import click

import edgeood
from edgeood.cli import parsing, printing
from edgeood.cli.parsing import call, json_option, option
from edgeood.results import DeepStreamResult, TritonResult


@click.command(cls=parsing.Command)
@click.argument("out")
@option("-o", "--repository", required=True, metavar="DIR", help="The model repository to add to.")
@option("--name", help="The model's name in Triton. Default: edgeood.")
@option(
    "--backend",
    type=click.Choice(["onnxruntime", "tensorrt"]),
    help="Default: tensorrt if OUT has an engine for Triton.",
)
@option("--max-batch", type=int, help="Default: the engine's, or 32.")
@json_option
def triton(out: str, repository: str, as_json: bool, **options: Any) -> None:
    """Write a Triton model repository with dynamic batching."""
    printing.show(call(edgeood.triton, out, repository, **options), as_json, _triton_lines)


@click.command(cls=parsing.Command)
@click.argument("out")
@option("-o", "--folder", required=True, metavar="DIR", help="The folder to write.")
@json_option
def deepstream(out: str, folder: str, as_json: bool) -> None:
    """Write a graph and nvinfer configurations for DeepStream."""
    printing.show(call(edgeood.deepstream, out, folder), as_json, _deepstream_lines)


def _triton_lines(result: TritonResult) -> list[str]:
    if result.tensorrt and result.container_tensorrt:
        need = f"The engine's TensorRT {result.tensorrt} is this container's. It was built for {result.gpu}."
    elif result.tensorrt:
        need = (
            f"The server must have TensorRT {result.tensorrt}, and this GPU: {result.gpu}. "
            "Run this command inside Triton's container to check the version."
        )
    elif result.cpu_only:
        need = "It runs on the CPU, which its INT8 form is for."
    else:
        need = "TF32 is off, which takes Triton 24.07 or later. For an older one, see config.pbtxt."
    return [f"Wrote {result.folder} for Triton's {result.backend} backend.", need]


def _deepstream_lines(result: DeepStreamResult) -> list[str]:
    return [
        f"Wrote {', '.join(result.files)}",
        "nvinfer.txt is for whole frames, and nvinfer_secondary.txt for a detector's objects.",
        "Build the engine on the device, with DeepStream's own TensorRT. nvinfer cannot load one from TensorRT-RTX.",
        *printing.next_step("build", result.folder),
    ]
