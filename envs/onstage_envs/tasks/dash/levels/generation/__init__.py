"""The pieces of generated levels. Each takes a course, adds to it, and moves its `x` on."""
