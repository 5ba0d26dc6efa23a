"""TD3, MADDPG and SAC, and what they share with DQN: learning from a table of old transitions."""
