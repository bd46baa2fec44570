"""Giving a calibration more images, and checking what that costs."""
