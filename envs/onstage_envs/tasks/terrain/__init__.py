"""Ground that is not flat: the course, levels and their arena. None of it knows of a robot."""
