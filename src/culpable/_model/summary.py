from culpable._model.sections import LABEL_WIDTH as LABEL_WIDTH  # MOVED
