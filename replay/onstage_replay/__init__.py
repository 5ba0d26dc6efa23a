"""Replay: a stock Reverb server, a client for its protocol, and the gateway in front."""
