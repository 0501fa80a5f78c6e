from culpable._model.run import is_person  # noqa: F401  # MOVED
