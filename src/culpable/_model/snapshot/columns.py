from culpable._model.snapshot.attributes import is_data_model  # noqa: F401  # MOVED
