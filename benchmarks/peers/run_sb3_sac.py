"""Stable-Baselines3 SAC on Gymnasium's HalfCheetah-v5, on the CPU. Prints gradient steps a second.

Its defaults: 256-256 networks, batches of 256, and a gradient step for each env step.
"""

import sys
import time

import torch
from stable_baselines3 import SAC

seconds, threads, seed = map(int, sys.argv[1:])
torch.set_num_threads(threads)
model = SAC("MlpPolicy", "HalfCheetah-v5", learning_starts=1000, seed=seed, device="cpu")
model.learn(1100)
began, before = time.perf_counter(), model.num_timesteps
model.learn(10**9, lambda *_: time.perf_counter() - began < seconds, reset_num_timesteps=False)
print((model.num_timesteps - before) / (time.perf_counter() - began))
