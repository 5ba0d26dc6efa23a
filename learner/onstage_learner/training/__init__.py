"""Building an algorithm, and keeping only its good updates."""
