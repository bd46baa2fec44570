"""The commands that follow a camera."""

import json
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

import edgeood
from edgeood import names
from edgeood.cli import parsing
from edgeood.cli.parsing import call, option
from edgeood.errors import EdgeoodError
from edgeood.options import user_path
from edgeood.progress import bar, log, printable

if TYPE_CHECKING:
    from edgeood.data.video import Frame
    from edgeood.runtime.monitor import Event

_timeout_option = option(
    "--timeout",
    type=click.FloatRange(0.1, 3600),
    default=10.0,
    show_default=True,
    metavar="SECONDS",
    help="With no frame for so long, a live source is lost.",
)


def _frames_option(name: str, default: int, words: str) -> parsing.Decorator:
    return option(name, type=click.IntRange(1), default=default, show_default=True, metavar="N", help=words)


@click.command(cls=parsing.Command)
@click.argument("out")
@click.argument("source")
@_frames_option("--every", 1, "Score at most one frame in N.")
@_frames_option("--start-after", names.START_AFTER, "Flagged frames in a row that start an episode.")
@_frames_option("--end-after", names.END_AFTER, "Accepted frames in a row that end one.")
@option("--save-flagged", metavar="DIR", help="Keep up to 10 frames of each episode here, as PNG.")
@_frames_option("--save-at-most", 500, "Save no more once DIR has so many.")
@_timeout_option
@parsing.runtime_option
@option("--json", "as_json", is_flag=True, help="Print each event as a line of JSON.")
def watch(
    out: str,
    source: str,
    every: int,
    start_after: int,
    end_after: int,
    save_flagged: str | None,
    save_at_most: int,
    timeout: float,
    as_json: bool,
    **options: Any,
) -> None:
    """Follow a camera, and print when flagged episodes start and end.

    SOURCE is a camera's number or device, a stream's URL, or a video file. Ctrl-C ends it.
    """
    from edgeood.data.live import live_source
    from edgeood.runtime import watching

    if "://" in out:  # the message about a missing folder would spell out its password
        raise EdgeoodError("The exported folder comes first: edgeood watch OUT SOURCE.")
    live, detector = live_source(source), call(edgeood.load, out, **options)
    detector.description.input.require_preprocessing()
    monitor = edgeood.Monitor(detector, start_after=start_after, end_after=end_after)
    keeper = None if save_flagged is None else watching.Keeper(save_flagged, save_at_most)
    log.info("Watching %s on %s", live.name if live else source, detector.runtime)
    is_damaged = False
    events = watching.watch(detector, monitor, live or source, every, timeout, keeper)
    with suppress(KeyboardInterrupt), closing(events):
        for event in events:
            is_damaged |= event.event == "damaged"
            _print(event, as_json, is_live=live is not None)
    for event in monitor.finish():
        _print(event, as_json, is_live=live is not None)
    counts = monitor.flagged, monitor.frames, monitor.episodes, monitor.scenes
    log.info(
        "%d of %d frames flagged. Episodes: %d. Scenes: %d.%s", *counts, f" Saved: {keeper.saved}." if keeper else ""
    )
    if is_damaged:
        raise EdgeoodError(f"Parts of {source} could not be read. Copy or record it again.")


@click.command(cls=parsing.Command)
@click.argument("source")
@option("-o", "--out", required=True, metavar="FILE", help="The .mkv file to write.")
@_frames_option("--every", 10, "Keep at most one frame in N.")
@_frames_option("--count", 500, "Stop after so many.")
@_timeout_option
def record(source: str, out: str, every: int, count: int, timeout: float) -> None:
    """Record a camera's normal frames without loss, to calibrate on.

    SOURCE is a camera's number or device, or a stream's URL. Ctrl-C ends it early, and keeps what it has.
    """
    from edgeood.data.live import Lost, follow, live_source
    from edgeood.data.recording import write_recording

    if (live := live_source(source)) is None:
        raise EdgeoodError(f"{source} is no camera or stream. A video needs no recording: give it to --data.")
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
        with closing(follow(live, every, timeout)) as arrivals, bar("Recording", count) as progress:
            for each in arrivals:
                if isinstance(each, Lost):
                    log.warning("Lost %s: %s. Connecting again.", live.name, each.reason)
                    continue
                yield each
                progress.update()
                if (written := written + 1) == count:
                    return

    log.info("Recording %s", live.name)
    try:
        with suppress(KeyboardInterrupt):
            write_recording(path, frames())
    finally:
        if not written:
            path.unlink()
    click.echo(printable(f"Wrote {written} frames to {path}" if written else "No frame came, so nothing was written."))


def _print(event: "Event", as_json: bool, *, is_live: bool) -> None:
    now = datetime.now().astimezone().isoformat(timespec="seconds") if is_live else None
    if as_json:
        click.echo(json.dumps(event.to_dict() | {"at": now}))
        return
    moment = now or ("" if event.time is None else f"{event.time:.2f} s")
    click.echo(printable(f"{moment:>10}  {event.event:9}  {_words(event)}"))


def _words(event: "Event") -> str:
    guess = f" (best guess: {event.label})" if event.label is not None else ""
    match event.event:
        case "start":
            return f"frame {event.frame}: {event.reason}, score {event.ood_score:.3g}{guess}"
        case "end":
            length = f"{event.frames} flagged in {event.seconds:.2f} s"
            return f"frame {event.frame}: {length}, {event.reason}, highest score {event.ood_score:.3g}{guess}"
        case "drift":
            found = f"{event.share:.0%} of the last {event.scenes} scenes were flagged"
            return f"frame {event.frame}: {found}, and up to {event.normal_share:.1%} is normal"
        case "drift_end":
            return f"frame {event.frame}: the share of flagged scenes is normal again"
        case "lost":
            return f"{event.reason}; connecting again"
        case "back":
            return f"frame {event.frame}"
    return str(event.reason)
