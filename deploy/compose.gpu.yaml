# ONSTAGE_SETTINGS=env.backend=mjx docker compose -f compose.yaml -f compose.gpu.yaml up --build
# Needs an NVIDIA GPU, a driver for CUDA 13, and the NVIDIA Container Toolkit.

x-gpu: &gpu
  resources:
    reservations:
      devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

services:
  learner:
    build:
      args: {TORCH: ""}
    deploy: *gpu

  actor:
    build:
      args: {EXTRAS: "--extra mjx jax[cuda13]"}
    deploy: *gpu
