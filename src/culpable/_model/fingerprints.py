from culpable._model.cause import CauseKey as CauseKey  # MOVED
from culpable._model.cause import FAILED as FAILED  # MOVED
from culpable._model.cause import UNEXPLAINED as UNEXPLAINED  # MOVED
from culpable._model.cause import field_of as field_of  # MOVED
from culpable._model.cause import fingerprint_of as fingerprint_of  # MOVED
