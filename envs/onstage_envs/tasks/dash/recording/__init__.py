"""Recording play, and reading recordings as demonstrations."""
