"""The run folder, and what is saved in it and resumed from it."""
