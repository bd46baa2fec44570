"""Refusing float arrays that the stated preprocessing cannot have made."""

import numpy as np

from edgeood.data.datasets.batches import Dataset
from edgeood.data.preprocessing import InputSpec
from edgeood.errors import EdgeoodError
from edgeood.progress import log

_SAMPLES = 64
_MARGIN = 0.1  # of the preprocessing's range; augmentation and resizing overshoot a little
_MOST_OUTSIDE = 0.01  # of the values
_WIDEST_STANDARDISED = 50
_USUAL_RANGES = {
    "pixels scaled to 0..1": (0, 1),
    "raw pixels": (0, 255),
    "pixels under another mean and std": (-3, 3),
}


def require_floats_fit(data: Dataset, spec: InputSpec) -> None:
    """Statistics of other values than real pictures give would get every real picture flagged."""
    if spec.preprocessing is None or not (rows := data.floats(_SAMPLES)):
        return
    values = np.concatenate([row[np.isfinite(row)] for row in rows])
    if not values.size:
        return
    scale, shift = spec.preprocessing.affine
    lowest, highest = float(shift.min()), float((255 * scale + shift).max())
    margin = _MARGIN * (highest - lowest)
    least, most = float(values.min()), float(values.max())
    usual = next((name for name, (low, high) in _USUAL_RANGES.items() if low <= least and most <= high), None)
    usual = usual or ("raw pixels less their mean" if most - least > _WIDEST_STANDARDISED else None)
    is_outside = np.mean((values < lowest - margin) | (values > highest + margin)) > _MOST_OUTSIDE
    is_unscaled = 0 <= least <= most <= 1 and (lowest < -margin or highest > 1 + margin)
    found = f"The floats run from {least:.3g} to {most:.3g}"
    stated = (
        f"floats are taken as already preprocessed, and this model's mean and std give {lowest:.3g} to {highest:.3g}."
    )
    if usual and (is_outside or is_unscaled):
        raise EdgeoodError(
            f"{found}, which look like {usual}, but {stated}\n"
            "Pass the pixels as uint8, normalise them first, or correct --mean and --std."
        )
    if is_outside:  # no pictures at all, such as noise for a trial
        log.warning("%s, but %s Real pictures will be flagged.", found, stated)
