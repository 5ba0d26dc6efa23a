"""`dash`: a one-button runner, simulated in batches or played live through shared memory."""
