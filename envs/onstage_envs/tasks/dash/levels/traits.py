"""The numbers that describe a generated level.

The first two make obstacles closer and harder. The others are how often each kind comes.
"""

FIRST_TRAITS = ("density", "tightness", "blocks", "pads", "orbs", "ship", "gravity", "speed")
"""All that `env.rules=1` has."""
TRAITS = (*FIRST_TRAITS, "platforms", "ball", "ufo", "wave", "mini", "slopes", "saws")
