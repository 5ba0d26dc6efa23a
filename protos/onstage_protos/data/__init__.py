"""The data that crosses the protocol: spaces, snippets, the policy format and levels."""
