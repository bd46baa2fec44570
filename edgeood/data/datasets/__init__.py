"""From whatever the user passed to batches of network inputs."""
