"""What a detector is given, and what it gives."""

from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter
from typing import Literal, NamedTuple, TypeAlias

from culpable._evidence.dialogue import Utterance, is_person, utterances_of
from culpable._model import Run, Signal, Step
from culpable._model.run import speaker_of
from culpable._values.messages import Message
from culpable._values.replies import ending_of, text_and_calls

Need: TypeAlias = Literal[
    "models", "tools", "checks", "signals", "graph", "repeats", "cancelled", "actions"
]
_effects_of = attrgetter("effects")


class Finding(NamedTuple):
    step: int
    reason: str
    """What was seen, with the value."""
    related: tuple[int, ...] = ()
    consumer: int | None = None
    """The step that received it, if the fault is in a handoff."""
    mild: bool = False
    """It is only a sign here, although its detector finds faults."""
    category: str | None = None
    """In place of the detector's name."""


class Reply(NamedTuple):
    """What a model gave."""

    step: Step
    speaker: Step
    """The agent that made the call, and answers for it."""
    text: str | None
    """`None` if it is no text, such as an image."""
    calls: list[Message]
    finish_reason: str | None
    parse_error: str | None


class Scan:
    """A run, with the views of it that detectors share. Each view is worked out once."""

    def __init__(self, run: Run, signals: Sequence[Signal] = (), *, bad: bool = False) -> None:
        self.run = run
        self.signals = signals
        self.bad = bad
        """Whether the run is known to have gone wrong."""
        self.tools: list[Step] = []
        self.models: list[Step] = []
        """The calls of models. In a transcript, each speaker's turn is one."""
        self.by_agent: dict[str, list[Step]] = {}
        by_agent, is_transcript = self.by_agent, run.transcript
        is_graph = has_cancelled = False
        for step in run.steps:
            by_agent.setdefault(step.agent, []).append(step)
            if step.writes is not None:
                is_graph = True
            if step.ending == "cancelled":
                has_cancelled = True
            if step.kind == "tool" or step.role == "tool":
                self.tools.append(step)
            elif step.kind == "model" or (is_transcript and not is_person(step)):
                self.models.append(step)
        present: dict[Need, object] = {
            "models": self.models,
            "tools": self.tools,
            "checks": run.checks,
            "signals": signals,
            "graph": is_graph or run.output_keys or run.thread,
            "cancelled": has_cancelled,
            "actions": self.tools or any(map(_effects_of, run.steps)),
            "repeats": len(self.by_agent) < len(run.steps),
        }
        self.has = frozenset(filter(present.get, present))
        """What it has of all that a detector may need."""

    @cached_property
    def replies(self) -> list[Reply]:
        """Those of the model calls that returned, in order."""
        return [
            self._reply(step)
            for step in self.models
            if step.ending == "returned" and not step.error
        ]

    @cached_property
    def children(self) -> dict[int | None, list[Step]]:
        """The steps that each step called. `None` has the outermost."""
        found: dict[int | None, list[Step]] = {}
        for step in self.run.steps:
            found.setdefault(step.parent, []).append(step)
        return found

    @cached_property
    def utterances(self) -> list[Utterance]:
        return utterances_of(self.run)

    def _reply(self, step: Step) -> Reply:
        # A run of the first release has the ending only within a LangChain message.
        ending = {} if step.finish_reason else ending_of(step.output)
        return Reply(
            step,
            speaker_of(self.run, step),
            *text_and_calls(step.output),
            step.finish_reason or ending.get("finish_reason"),
            step.parse_error or ending.get("parse_error"),
        )
