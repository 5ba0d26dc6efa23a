# Your own device and no simulator, with SAC. Give device.driver or device.port.
env:
  id: device
  action_history: 1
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
