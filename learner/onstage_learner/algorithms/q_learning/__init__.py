"""DQN and PQN, which learn the value of each discrete action and take the best."""
