"""The repository's folders."""

from pathlib import Path

HELPERS = Path(__file__).parent
RELEASED = HELPERS.with_name("released")
ROOT = HELPERS.parents[1]
