"""Envs that step one copy: making each, adjusting its wrappers, and stepping them as a batch."""
