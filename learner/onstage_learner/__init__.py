"""The learner: algorithms, checkpoints, the gRPC service and metrics."""
