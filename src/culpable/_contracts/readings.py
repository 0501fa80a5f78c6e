from culpable._contracts.apply import on_input  # noqa: F401  # MOVED
from culpable._contracts.apply import on_output  # noqa: F401  # MOVED
