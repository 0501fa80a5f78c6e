from culpable._model.cause import Provenance as Provenance  # MOVED
