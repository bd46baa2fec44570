"""A whole watch: a fleet, and the receivers that were asked for."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress

from edgeood.errors import EdgeoodError, some_of
from edgeood.monitoring.events import Event
from edgeood.monitoring.fleet import Fleet
from edgeood.monitoring.receivers.base import Receiver
from edgeood.monitoring.settings import WatchSettings
from edgeood.progress import log


def watch(settings: WatchSettings, show: Callable[[Event], None], *, must_start: bool) -> None:
    """Until the sources end, or Ctrl-C. A source that `must_start` is an error if it gives no first frame."""
    fleet = Fleet(settings)
    damaged: dict[str | None, str | None] = {}  # the last reason of each camera
    with ExitStack() as stack:
        receivers = _open_receivers(settings, [each.name for each in fleet.cameras], stack)

        def tell(events: Sequence[Event]) -> None:
            for receiver in receivers:
                receiver.update(events, [each.state for each in fleet.cameras])
            for event in events:
                show(event)

        for camera in fleet.cameras:
            log.info("Watching %s on %s", camera.name, camera.bundle.detector.runtime)
        with suppress(KeyboardInterrupt), closing(fleet.rounds()) as rounds:
            for events in rounds:
                damaged |= {each.camera: each.reason for each in events if each.event == "damaged"}
                if must_start and not fleet.cameras[0].monitor.frames:
                    require_not_lost(events)
                tell(events)
        tell(fleet.finish())
    if must_start and damaged and not fleet.cameras[0].monitor.frames:
        raise EdgeoodError(*damaged.values())
    for camera in fleet.cameras:
        monitor, whose = camera.monitor, f"{camera.name}: " * (len(fleet.cameras) > 1)
        counts = monitor.flagged, monitor.frames, monitor.episodes, monitor.scenes
        saved = f" Saved: {camera.keeper.saved}." if camera.keeper else ""
        log.info("%s%d of %d frames flagged. Episodes: %d. Scenes: %d.%s", whose, *counts, saved)
    if damaged:
        raise EdgeoodError(f"Parts of {some_of(damaged)} could not be read. Copy or record it again.")


def require_not_lost(events: Sequence[Event]) -> None:
    for event in events:
        if event.event == "lost":
            raise EdgeoodError(
                f"Cannot read {event.camera}: {event.reason}.\nCheck the address, and that the source is on."
            )


def _open_receivers(settings: WatchSettings, cameras: Sequence[str], stack: ExitStack) -> list[Receiver]:
    receivers: list[Receiver] = []
    if settings.metrics is not None:
        from edgeood.monitoring.receivers.metrics import Metrics

        receivers.append(stack.enter_context(closing(Metrics(settings.metrics))))
    if settings.webhook is not None:
        from edgeood.monitoring.receivers.webhook import Webhook

        receivers.append(stack.enter_context(closing(Webhook(settings.webhook))))
    if settings.mqtt is not None:
        from edgeood.monitoring.receivers.mqtt import Mqtt

        receivers.append(stack.enter_context(closing(Mqtt(settings.mqtt, cameras))))
    return receivers
