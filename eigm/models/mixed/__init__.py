"""A curve for the group, and each learner's deviation from it."""
