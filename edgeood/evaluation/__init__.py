"""Metrics, timings and reports."""
