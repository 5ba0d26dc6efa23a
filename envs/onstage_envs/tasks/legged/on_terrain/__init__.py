"""The joystick task on rough ground: the course and the arena."""
