from culpable._contracts.apply import misplaced  # noqa: F401  # MOVED
