"""What Onstage's parts agree on: the protocol, the data that crosses it, and process rules."""

PROTOCOL_VERSION = 2
"""Rises only when an actor and a learner of different versions could not work together."""
