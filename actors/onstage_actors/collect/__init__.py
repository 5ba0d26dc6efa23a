"""Stepping envs into rollouts, in a simulator or in real time."""
