"""Running a policy: inference and exploration."""
