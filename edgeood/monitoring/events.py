"""What a watch tells of a camera: events, and its state between them."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Event:
    """What does not apply to its kind is None."""

    event: str  # start or end of an episode, drift or drift_end; docs/cameras.md has those of `edgeood watch`
    frame: int | None = None  # an episode's first or last flagged one
    time: float | None = None
    reason: str | None = None  # an episode's commonest; or why a source was lost
    label: str | None = None  # the best guess at its highest score
    ood_score: float | None = None  # its highest
    frames: int | None = None  # that it flagged
    seconds: float | None = None
    share: float | None = None  # of a drift's scenes that were flagged
    scenes: int | None = None
    normal_share: float | None = None
    cause: str | None = None  # an episode's commonest
    camera: str | None = None
    path: str | None = None  # of that frame, if it is a file of its own
    at: str | None = None  # the time of day in ISO 8601, for a live source

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class State:
    camera: str
    is_online: bool = False
    cause: str | None = None  # of the open episode's latest frames
    in_episode: bool = False
    is_drifting: bool = False
    frames: int = 0  # that were scored
    flagged: int = 0
    episodes: int = 0
    ood_score: float | None = None  # the last frame's
    lag: float | None = None  # seconds by which the last verdict followed its picture
    last_frame: float | None = None  # Unix time
