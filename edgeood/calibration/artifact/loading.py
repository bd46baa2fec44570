"""Reading a saved calibration of any version as one of the current version."""

from dataclasses import replace
from pathlib import Path

from edgeood.calibration.artifact.format import CURE, VERSION, Calibration, read_arrays
from edgeood.calibration.artifact.migration import from_older_version
from edgeood.errors import explained
from edgeood.storage.records import RecordReader


def load_calibration(path: Path) -> Calibration:
    arrays, damaged = read_arrays(path), f"{path} is damaged, or is not a calibration"
    with explained(damaged, CURE, catching=KeyError):
        record = RecordReader(arrays["header"].tobytes(), path, VERSION, damaged, CURE)
        if record.version < VERSION:
            return from_older_version(record, arrays)
        calibration = record.convert(record.fields, Calibration, arrays)
        statistics = record.convert(calibration.fitted.statistics, calibration.method.Statistics, arrays)
        return replace(calibration, fitted=replace(calibration.fitted, statistics=statistics))
