# A blind legged robot with memory learns terrain from a terrain-teacher run, which algo.teacher names.
preset: terrain
algo:
  teacher: runs/teacher
  memory: gru
