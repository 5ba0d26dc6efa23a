"""The actor of a physical device. It never waits for the learner, and spools its steps to disk."""
