"""Actors: they run a policy in an env, send snippets, and follow the learner."""
