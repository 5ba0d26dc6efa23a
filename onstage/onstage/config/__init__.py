"""A run's settings: reading them, sizing them, and the presets."""
