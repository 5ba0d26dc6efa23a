# A legged robot that sees the ground and its true state learns terrain, as a teacher for terrain-student.
preset: terrain
env:
  privileged: true
