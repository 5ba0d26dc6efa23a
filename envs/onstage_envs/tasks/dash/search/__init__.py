"""Searches over the simulator: the solver, and aids to exploration."""
