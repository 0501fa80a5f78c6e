from culpable._evidence.signals import CONVERSATION_SECONDS  # noqa: F401  # MOVED
from culpable._evidence.signals import UserTurn  # noqa: F401  # MOVED
from culpable._evidence.signals import reactions  # noqa: F401  # MOVED
from culpable._evidence.signals import turn_of  # noqa: F401  # MOVED
