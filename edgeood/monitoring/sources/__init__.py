"""Where a camera's pictures come from."""
