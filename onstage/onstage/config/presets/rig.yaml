# An emulated pendulum learns to swing up, in real time, with SAC. --actors 1 adds a simulator.
env:
  id: swing-up
  action_history: 1
device:
  driver: pendulum
  port: rig
  state_limits: {2: [-30, 30]}
  resume: true
  when_away: continue
algo:
  name: sac
  hidden: [128, 128]
  new_steps: 64
  replay_ratio: 512
  warm_up: 640
  n_steps: 3
  gamma: 0.98
  tau: 0.01
  initial_temperature: 0.05
run:
  steps: null
  seconds: 600
