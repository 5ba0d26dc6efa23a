"""PPO for several agents, and self-play."""
