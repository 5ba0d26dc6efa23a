"""What snippet-PPO adds to an actor: windows of attempts, the frontier, trials and the route."""
