# A legged robot learns terrain while it sees the ground and its true state, to teach terrain-student.
preset: terrain
env:
  privileged: true
