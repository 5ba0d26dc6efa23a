"""What the policy sees. It is made from frames alone, so it is the same simulated and live."""
