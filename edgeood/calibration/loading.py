"""Reading a saved calibration of any version as one of the current version."""

from pathlib import Path

from edgeood.calibration.artifact import CURE, VERSION, Calibration, read_arrays
from edgeood.calibration.migration import from_older_version
from edgeood.errors import explained
from edgeood.records import RecordReader


def load_calibration(path: Path) -> Calibration:
    arrays, damaged = read_arrays(path), f"{path} is damaged, or is not a calibration"
    with explained(damaged, CURE, catching=KeyError):
        record = RecordReader(arrays["header"].tobytes(), path, VERSION, damaged, CURE)
        if record.version < VERSION:
            return from_older_version(record, arrays)
        return record.convert(record.fields, Calibration, arrays)
