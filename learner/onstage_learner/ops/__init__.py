"""Losses and returns, as pure functions."""
