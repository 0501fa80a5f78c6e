from culpable._model.verdict import guard_actions as guard_actions  # MOVED
