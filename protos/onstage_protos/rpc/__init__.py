"""Reaching and trusting a peer: addresses, channels, servers, tokens and TLS."""
