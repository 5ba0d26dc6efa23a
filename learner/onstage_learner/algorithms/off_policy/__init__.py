"""TD3, MADDPG and SAC, and what they share: learning from a table of old transitions."""
