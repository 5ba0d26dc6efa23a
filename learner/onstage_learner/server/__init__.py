"""The learner's side of the protocol: who may join, what they are sent, and what they send."""
