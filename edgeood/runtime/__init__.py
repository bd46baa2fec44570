"""ONNX Runtime and TensorRT behind one small interface, and the loaded detector."""
