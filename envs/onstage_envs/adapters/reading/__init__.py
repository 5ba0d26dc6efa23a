"""Reads what a user's env gives besides observations: masks, `info` and pictures."""
