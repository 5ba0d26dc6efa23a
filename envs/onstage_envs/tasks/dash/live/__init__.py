"""The game in real time: the process that runs it, and the client that plays it."""
