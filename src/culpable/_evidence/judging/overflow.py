from culpable._evidence.judging.grading import lacks_system_role  # noqa: F401  # MOVED
from culpable._evidence.judging.truncate import (
    CutOff,  # noqa: F401  # MOVED
    Overflow,  # noqa: F401  # MOVED
    overflowed,  # noqa: F401  # MOVED
    require_read_whole,  # noqa: F401  # MOVED
)
