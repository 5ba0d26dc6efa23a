"""The task of following velocity commands."""
