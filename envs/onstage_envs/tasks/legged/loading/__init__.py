"""Turns a maker's MJCF or URDF into the MuJoCo model that the tasks simulate."""
