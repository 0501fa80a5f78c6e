"""What an adapter needs to be a judge."""

from culpable._judging.grading import ChatJudge, Messages
from culpable._judging.overflow import (
    CutOff,
    Overflow,
    lacks_system_role,
    overflowed,
    require_read_whole,
)
from culpable._judging.prompt import asking_for
from culpable._judging.question import Generated, evidence

__all__ = [
    "ChatJudge",
    "CutOff",
    "Generated",
    "Messages",
    "Overflow",
    "asking_for",
    "evidence",
    "lacks_system_role",
    "overflowed",
    "require_read_whole",
]
