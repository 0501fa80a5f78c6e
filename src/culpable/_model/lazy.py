from culpable._model.record import Later as Later  # MOVED
