"""Envs with several agents, in PettingZoo's form or another."""
