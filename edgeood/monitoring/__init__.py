"""Watching cameras: their sources, their episodes and drift, and the places that events go to."""
