from culpable._scores.scorecard import saved_in  # noqa: F401  # MOVED
