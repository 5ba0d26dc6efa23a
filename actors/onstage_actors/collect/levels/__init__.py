"""Playing the levels that a curriculum hands out."""
