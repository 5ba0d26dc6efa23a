"""A user's own network: what it is given, how it trains, and its ONNX graph."""
