"""What a detector is given, and what it gives."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from culpable._evidence.dialogue import Utterance, utterances_of
from culpable._model import Run, Signal, Step
from culpable._model.run import is_tool


class Finding(NamedTuple):
    step: int
    reason: str
    """What was seen, with the value."""
    related: tuple[int, ...] = ()


class Scan:
    """A run, with the views of it that detectors share. Each view is worked out once."""

    def __init__(self, run: Run, signals: Sequence[Signal] = (), *, bad: bool = False) -> None:
        self.run = run
        self.signals = signals
        self.bad = bad
        """Whether the run is known to have gone wrong."""
        self.tools: list[Step] = []
        self.by_agent: dict[str, list[Step]] = {}
        for step in run.steps:
            self.by_agent.setdefault(step.agent, []).append(step)
            if is_tool(step):
                self.tools.append(step)

    @cached_property
    def utterances(self) -> list[Utterance]:
        return utterances_of(self.run)
