"""Tasks for any legged robot: walking on a floor and on terrain, getting up, and jumping."""
