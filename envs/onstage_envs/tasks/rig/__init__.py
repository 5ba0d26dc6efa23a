"""Emulated hardware, behind the wire protocol: a swing-up pendulum, and the quadruped."""
