"""A quadruped that walks, gets up and jumps."""
