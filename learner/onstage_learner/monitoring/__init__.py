"""Metrics, the status and the live page."""
