"""Envs that are written in JAX: those of MuJoCo Playground, Brax and Gymnax."""
