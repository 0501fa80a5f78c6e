"""Running the application again on a recorded input, with its actions held back.

`player` makes one such replay, in which `steering` says what each step does. `experiment` makes
several, with a step repaired, to see whether that step mattered.
"""

from culpable._replay.repair import Repair

__all__ = ["Repair"]
