"""Builds the robot's MuJoCo model from an MJCF file, and randomizes it."""
