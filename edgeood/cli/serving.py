"""The commands that write files for Triton and DeepStream."""

from typing import Any

import click

from edgeood.cli import parsing, printing
from edgeood.cli.parsing import call, json_option, option


@click.command(cls=parsing.Command)
@click.argument("out")
@option("-o", "--repository", required=True, metavar="DIR", help="The model repository to add to.")
@option("--name", help="The model's name in Triton. Default: edgeood.")
@option("--backend", type=click.Choice(["onnxruntime", "tensorrt"]), help="Default: tensorrt if OUT has an engine.")
@option("--max-batch", type=int, help="Default: the engine's, or 32.")
@json_option
def triton(out: str, repository: str, as_json: bool, **options: Any) -> None:
    """Write a Triton model repository with dynamic batching."""
    from edgeood.deploy.triton import write_repository

    result = call(write_repository, out, repository, **options)
    printing.show(result, as_json, lambda _: [f"Wrote {result['folder']} for Triton's {result['backend']} backend."])


@click.command(cls=parsing.Command)
@click.argument("out")
@option("-o", "--folder", required=True, metavar="DIR", help="The folder to write.")
@json_option
def deepstream(out: str, folder: str, as_json: bool) -> None:
    """Write a graph and an nvinfer configuration for DeepStream."""
    from edgeood.deploy.deepstream import write_deepstream

    result = call(write_deepstream, out, folder)
    printing.show(
        result, as_json, lambda _: [f"Wrote {', '.join(result['files'])}", *printing.next_step("build", folder)]
    )
