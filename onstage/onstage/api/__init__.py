"""What the public functions do: train, evaluate, export, and run a device."""
