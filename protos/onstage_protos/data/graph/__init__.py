"""ONNX graphs: reading, building and running them."""
