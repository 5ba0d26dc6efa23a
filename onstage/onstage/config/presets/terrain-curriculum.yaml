# A blind legged robot learns on levels that get harder as it gets better.
preset: terrain
env:
  id: arena
  stagger: false
  terrain_bias: 1.0
curriculum:
  name: learnability
