"""Nodes that read or prepare the picture."""
