"""A model spec becomes an ONNX network with its preprocessing and class names. Only this package uses torch."""
