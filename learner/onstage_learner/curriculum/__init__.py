"""Choosing the levels that actors play."""
