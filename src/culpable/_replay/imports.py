from culpable._replay.escapes import only_importing  # noqa: F401  # MOVED
