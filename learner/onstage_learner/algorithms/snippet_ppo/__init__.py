"""Snippet-PPO, for tasks where one mistake ends the attempt, and its cause is just before it."""
