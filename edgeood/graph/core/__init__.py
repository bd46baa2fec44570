"""Building, following, running and storing ONNX graphs."""
