"""Turns the simulator's state into observations."""
