from culpable._evidence.judging.question import (
    ChatModel,  # noqa: F401  # MOVED
    judge_from,  # noqa: F401  # MOVED
)
