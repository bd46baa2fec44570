"""Sorting the given images: their labels, scenes, conditions and outliers."""
