"""Where in the picture an image is unfamiliar."""
