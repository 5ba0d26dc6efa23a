"""The processes that train, apart from the one that serves the actors."""
