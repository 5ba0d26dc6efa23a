"""Starts a run's processes on this machine, and shows their progress."""
