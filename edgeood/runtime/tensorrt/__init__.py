"""Building and running engines, and the CUDA driver beneath."""
