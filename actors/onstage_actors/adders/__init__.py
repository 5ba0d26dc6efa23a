"""From rollouts to snippets, and the tables that they go to."""
