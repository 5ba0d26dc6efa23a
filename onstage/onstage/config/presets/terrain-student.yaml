# A blind legged robot with memory learns terrain from a teacher. Set algo.teacher to a terrain-teacher run.
preset: terrain
algo:
  teacher: runs/teacher
  memory: gru
