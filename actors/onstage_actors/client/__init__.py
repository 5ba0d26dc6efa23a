"""The link to the learner and to the replay gateways."""
