"""The parts of a score. The largest is the score, and one that is over the threshold says why an input was flagged."""

from dataclasses import dataclass, field

from edgeood.names import REASONS

UNLIKE_CLASS, UNFAMILIAR, POOR_IMAGE, LIKE_REJECTED, NOT_FINITE = range(1, len(REASONS))


@dataclass(frozen=True)
class Part:
    name: str
    meaning: str  # of a high value
    reason: int
    precedence: int = field(
        default=0, kw_only=True
    )  # where several are over the threshold, the highest gives the reason


@dataclass(frozen=True)
class Check(Part):
    """A sum of standardised measures, which is judged by how rare it is among normal images."""

    measures: tuple[str, ...]
