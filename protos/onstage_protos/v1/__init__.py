"""Version 1 of the gRPC protocol. `make protos` regenerates the stubs."""
