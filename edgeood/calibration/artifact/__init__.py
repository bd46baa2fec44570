"""The saved calibration: its format, refitting it from what it keeps, and reading older ones."""
