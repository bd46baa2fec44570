"""Folders, arrays and loaders become batches of network inputs."""
