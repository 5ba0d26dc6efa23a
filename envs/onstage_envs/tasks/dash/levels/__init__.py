"""Levels: their file formats, the built-in levels, and the generator."""
