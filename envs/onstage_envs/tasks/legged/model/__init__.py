"""The robot as the tasks see it: its scales, its stances, its mirror image and its variations."""
