"""Logging a run to W&B or MLflow, from a process that follows its metrics.jsonl."""
