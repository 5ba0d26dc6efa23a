"""Well-known suites of envs: finding their ids, and Atari's preprocessing."""
