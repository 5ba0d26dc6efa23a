"""What actors do for an on-policy algorithm in an env with several agents."""
