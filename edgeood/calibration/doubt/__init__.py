"""Fitting `doubt`, and choosing where a label is refused."""
