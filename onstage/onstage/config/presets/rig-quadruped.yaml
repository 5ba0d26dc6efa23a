# An emulated quadruped learns to walk in real time, with safety limits and no simulator.
env:
  id: device
  action_history: 1
  episode_length: 500
device:
  driver: quadruped
  port: rig
  action_low: -0.6
  action_high: 0.6
  slew: 20
  state_limits: {5: [null, -0.7]}  # Gravity along the base's upright axis: a tilt of 45 degrees.
  resume: true
  when_away: continue
algo:
  name: frugal-sac
  new_steps: 64
  replay_ratio: 128
  warm_up: 1280
  warm_up_hold: 4
  gamma: 0.95
  target_entropy: -2
run:
  steps: null
  seconds: 1200
