"""`onstage status`: the live page, in a terminal."""
