"""The folder that an export writes: its graph, its calibration and its engine."""
