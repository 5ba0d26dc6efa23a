# The dash game with PPO, on generated levels that ACCEL evolves.
preset: dash-curriculum
curriculum:
  name: accel
  visit_steps: 2048  # The solver checks each new level, which is slow.
