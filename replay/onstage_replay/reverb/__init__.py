"""The Reverb server's environment and process, and a client for its protocol."""
