"""`edgeood explain`."""

from typing import Any

import click

import edgeood
from edgeood.cli import parsing, printing
from edgeood.cli.parsing import call, json_option, option


@click.command(cls=parsing.Command)
@click.argument("bundle", metavar="OUT")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@option("-o", "--out", required=True, metavar="FILE", help="The HTML page to write.")
@parsing.images_option("--data", metavar="DATA", help="Normal images, for the heatmap to compare these with.")
@parsing.parts_options
@json_option
def explain(bundle: str, inputs: tuple[str, ...], out: str, as_json: bool, **options: Any) -> None:
    """Write a page that shows why each image is flagged, and where."""
    result = call(edgeood.explain, bundle, list(inputs), out, **options)
    printing.show(result, as_json, lambda _: [f"{result.flagged:,} of {result.images:,} images flagged: {result.file}"])
