# The runner on generated levels that ACCEL evolves, with plain PPO.
preset: dash-curriculum
curriculum:
  name: accel
  visit_steps: 2048  # Each new level is proved passable, which is slow.
