"""Evaluating during training, and ending the run at a score."""
