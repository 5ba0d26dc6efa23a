"""The first part of a model, built in or a user's: what it is given, and its ONNX graph."""
