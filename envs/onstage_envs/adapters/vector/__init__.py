"""Envs that step many copies at once: Gymnasium's, EnvPool's and Stable-Baselines3's."""
