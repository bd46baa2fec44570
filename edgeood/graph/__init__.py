"""Passes over ONNX graphs. Nothing here knows about images, scores or files of the user."""
