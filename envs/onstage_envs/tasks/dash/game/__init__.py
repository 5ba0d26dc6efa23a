"""The game itself: its objects, its physics and its graphics."""
