"""The commands that follow a camera."""

import json
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from edgeood import names
from edgeood.cli import parsing
from edgeood.cli.parsing import option
from edgeood.errors import EdgeoodError
from edgeood.options import user_path
from edgeood.progress import bar, log, printable

if TYPE_CHECKING:
    from edgeood.data.video.frames import Frame
    from edgeood.monitoring.events import Event


def _count(name: str, default: int, words: str) -> parsing.Decorator:
    return option(name, type=click.IntRange(1), metavar="N", help=f"{words} Default: {default}.")


def _seconds(name: str, words: str) -> parsing.Decorator:
    return option(name, type=float, metavar="SECONDS", help=words)


_source_options = parsing.group(
    option("--fps", type=float, metavar="F", help="Take at most so many frames a second, and decode few others."),
    _seconds("--timeout", f"With no frame for so long, a live source is lost. Default: {names.TIMEOUT:g}."),
    option("--certificate", metavar="FILE", help="The camera's own, or its authority's, for rtsps:// and https://."),
    option("--camera-format", metavar="NAME", help="Of a USB camera, such as mjpeg. Default: as it is set."),
    option(
        "--camera-size", type=int, multiple=True, metavar="H W", help="Likewise. Default: --frame's, or as it is set."
    ),
    option("--camera-rate", type=float, metavar="F", help="Likewise, in frames a second."),
)


@click.command(cls=parsing.Command)
@click.argument("out", required=False)
@click.argument("sources", nargs=-1, metavar="[SOURCE]...")
@option("--config", metavar="FILE", help="A YAML file of named cameras, instead of OUT and SOURCE.")
@option("--health-only", is_flag=True, default=None, help="Watch the camera, and ignore what passes before it.")
@_seconds("--after", "An episode starts, and ends, after so long.")
@_count("--start-after", names.START_AFTER, "Or it starts at so many flagged frames in a row,")
@_count("--end-after", names.END_AFTER, "and ends at so many accepted ones.")
@_seconds("--frozen-after", f"One picture for so long is frozen; with 0, never. Default: {names.FROZEN_AFTER:g}.")
@_count("--every", 1, "Score at most one frame in N.")
@_source_options
@option("--save-flagged", metavar="DIR", help="Keep up to 10 frames of each episode here.")
@_count("--save-at-most", names.SAVE_AT_MOST, "Save no more once a camera has so many there.")
@option("--mqtt", metavar="URL", help="Publish to mqtt://HOST or mqtts://USER:PASSWORD@HOST:PORT/PREFIX.")
@option("--webhook", metavar="URL", help="Post each event there, as JSON.")
@option("--metrics", metavar="[HOST:]PORT", help="Serve Prometheus. Default host: 127.0.0.1.")
@parsing.runtime_option
@option("--json", "as_json", is_flag=True, help="Print each event as a line of JSON.")
def watch(out: str | None, sources: tuple[str, ...], config: str | None, as_json: bool, **options: Any) -> None:
    """Follow cameras, and tell when flagged episodes start and end.

    SOURCE is a camera's number or device, a stream's or a snapshot's URL, an .sdp file, a video, or a folder of
    snapshots. In a URL, ${NAME} stands for that variable of the environment. Ctrl-C ends it.
    """
    from edgeood.monitoring import watching
    from edgeood.monitoring.settings import read_config, watch_settings

    if not (sources if config is None else out is None):
        raise click.UsageError("Give either OUT and SOURCE, or --config.")
    if config is None:
        settings = watch_settings([{"source": each, "bundle": out} for each in sources], parsing.given(options))
    else:
        settings = read_config(user_path(config), parsing.given(options))
    is_alone = len(sources) == 1
    watching.watch(settings, partial(_print, as_json=as_json, with_camera=not is_alone), must_start=is_alone)


@click.command(cls=parsing.Command)
@click.argument("source")
@option("-o", "--out", required=True, metavar="FILE", help="The .mkv file to write.")
@_count("--every", 10, "Without --fps, keep at most one frame in N.")
@option("--count", type=click.IntRange(1), default=500, show_default=True, metavar="N", help="Stop after so many.")
@_source_options
def record(source: str, out: str, count: int, **options: Any) -> None:
    """Record a camera's normal frames without loss, to calibrate on.

    SOURCE is a live one, as for `watch`. Ctrl-C ends it early, and keeps what it has.
    """
    from edgeood.data.sharing import cores
    from edgeood.monitoring.recording import live_frames, write_recording
    from edgeood.monitoring.settings import SourceSettings, checked
    from edgeood.monitoring.sources.feeds import Feed

    given = {"source": source, "every": 1 if options["fps"] else 10} | parsing.given(options)
    feed = Feed(checked(given, SourceSettings, "The options"), arrived := threading.Event(), cores())
    if not feed.is_live:
        raise EdgeoodError(f"{feed.name} is no camera or stream. A video needs no recording: give it to --data.")
    if (path := user_path(out)).suffix.lower() != ".mkv" or "://" in out:
        raise EdgeoodError("A recording is a Matroska file. Give -o a name that ends in .mkv.")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        raise EdgeoodError(f"{path} exists, and would be replaced. Move it, or choose another name.") from None
    written = 0

    def frames() -> Iterator["Frame"]:
        nonlocal written
        with closing(live_frames(feed, arrived)) as arrivals, bar("Recording", count) as progress:
            for each in arrivals:
                yield each
                progress.update()
                if (written := written + 1) == count:
                    return

    log.info("Recording %s", feed.name)
    try:
        with suppress(KeyboardInterrupt):
            write_recording(path, frames())
    finally:
        if not written:
            path.unlink()
    click.echo(printable(f"Wrote {written} frames to {path}" if written else "No frame came, so nothing was written."))


def _print(event: "Event", *, as_json: bool, with_camera: bool) -> None:
    if as_json:
        click.echo(json.dumps(event.to_dict()))
        return
    moment = event.at or ("" if event.time is None else f"{event.time:.2f} s")
    click.echo(printable(f"{moment:>10}  {event.event:9}  {f'{event.camera}, ' * with_camera}{_words(event)}"))


def _words(event: "Event") -> str:
    guess = f" (best guess: {event.label})" if event.label is not None else ""
    place, why = event.path or f"frame {event.frame}", f"{event.reason}{f' ({event.cause})' * bool(event.cause)}"
    match event.event:
        case "start":
            return f"{place}: {why}, score {event.ood_score:.3g}{guess}"
        case "end":
            length = f"{event.frames} flagged in {event.seconds:.2f} s"
            return f"{place}: {length}, {why}, highest score {event.ood_score:.3g}{guess}"
        case "behind":
            return f"{event.seconds:.1f} s behind the stream; skipping to catch up"
        case "reloaded":
            return "the bundle has changed, and the new one is in use"
        case "reload_failed":
            return f"{event.reason} The earlier bundle stays in use."
        case "drift":
            found = f"{event.share:.0%} of the last {event.scenes} scenes were flagged"
            return f"{place}: {found}, and up to {event.normal_share:.1%} is normal"
        case "drift_end":
            return "the share of flagged scenes is normal again, or the bundle is new"
        case "lost":
            return f"{event.reason}; connecting again"
        case "back":
            return place
    return str(event.reason)
