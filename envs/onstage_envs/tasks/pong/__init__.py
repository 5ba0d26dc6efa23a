"""Pong-Duel: two agents, a paddle each. Its rules follow ma-gym's (Koul, 2019)."""
