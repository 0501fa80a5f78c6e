"""What a detector is given, a `Scan`, and what it gives back, a `Finding`."""

import bisect
import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, cast

from culpable._model import Json, Run, Signal, Step
from culpable._model.run import has_returned, is_person, speaker_of
from culpable._model.text import quoted
from culpable._model.values.hosted import HostedCall, hosted_calls_in
from culpable._model.values.messages import Message, leaves
from culpable._model.values.paths import opened
from culpable._model.values.replies import shortfall_of, text_and_calls
from culpable._model.values.tool_errors import returned_error

MOST_TRIED = 50
"""How many candidates a detector looks into, where each takes a search of the run."""

T = TypeVar("T")
Need: TypeAlias = Literal[
    "models",  # a model call
    "tools",  # a tool call
    "actions",  # a tool call, or a step with `effects=True`
    "checks",  # a check that was made while the run was recorded
    "signals",  # feedback
    "graph",  # a graph's state, declared outputs or a thread
    "repeats",  # an agent that ran more than once
    "cancelled",  # a step that was cancelled
    "pauses",  # a step that paused for a person
    "errors",  # a step that raised
    "shortfalls",  # a model's reply that did not end normally, or could not be parsed
]
"""Something that a run may have. A detector is skipped in a run that lacks what it needs."""
_MET_BY_ENDING: dict[str, Need] = {"cancelled": "cancelled", "paused": "pauses", "raised": "errors"}


class Finding(NamedTuple):
    """One thing that a detector saw, such as `Finding(step.index, "found nothing: []")`."""

    step: int
    """The index of the step at fault. For a model's mistake, that is `Reply.speaker`."""
    reason: str
    """What was seen, with the value. It is printed after the step's name."""
    related: tuple[int, ...] = ()
    """Other steps that show it, such as the rounds of a loop."""
    consumer: int | None = None
    """The step that received the value, if the fault is in a handoff."""
    mild: bool = False
    """This finding is only a sign, although its detector finds faults."""
    category: str | None = None
    """The category to report in place of the detector's name."""
    key: str | None = None
    """The key of the step's output that is at fault, if it is only one."""
    recovered: bool = False
    """The run got past it, so this sign is never the cause."""


@dataclass(slots=True, eq=False)
class Reply:
    """What a model call returned, in one shape for every provider."""

    index: int
    """The index of the model call."""
    step: Step
    """The model call. Its input is the prompt."""
    speaker: Step
    """The agent that made the call, and answers for it."""
    text: str | None
    """`None` if the reply is no text, such as an image."""
    calls: list[Message]
    """The tool calls that it asks for, each as `{"id", "name", "arguments"}`."""

    def finding(self, reason: str, *, mild: bool = False) -> Finding:
        """Return a finding on the agent that answers for this reply."""
        return Finding(self.speaker.index, reason, mild=mild)


@dataclass(slots=True, eq=False)
class Call:
    """A tool call that a model asked for. If the tool ran, that is a step in `Scan.tools`."""

    id: str | None
    name: str
    arguments: Json
    reply: Reply

    @property
    def index(self) -> int:
        """The index of the model call that asked."""
        return self.reply.index

    def __str__(self) -> str:
        return f"{self.name} with {quoted(self.arguments)}"


class Scan:
    """A run, with the views of it that detectors share. Each view is worked out once.

    Args:
        run: The run to look at.
        signals: What its user did or said about it.
        bad: Whether the run is known to have gone wrong.

    Attributes:
        tools: The steps that are tools, in order.
        models: The model calls, in order. In a transcript, each speaker's turn is one.
        by_agent: The steps of each name.
        has: The needs of detectors that this run meets.
    """

    def __init__(self, run: Run, signals: Sequence[Signal] = (), *, bad: bool = False) -> None:
        self.run = run
        self.signals = signals
        self.bad = bad
        self.tools: list[Step] = []
        self.models: list[Step] = []
        self.by_agent: dict[str, list[Step]] = {}
        has: set[Need] = set()
        for step in run.steps:
            self.by_agent.setdefault(step.agent, []).append(step)
            if step.kind == "tool" or step.role == "tool":
                self.tools.append(step)
            elif step.kind == "model" or (run.transcript and not is_person(step)):
                self.models.append(step)
                if step.parse_error is not None or shortfall_of(step.finish_reason):
                    has.add("shortfalls")
            if step.writes is not None or step.reads is not None:
                has.add("graph")
            if step.effects:
                has.add("actions")
            if step.ending in _MET_BY_ENDING:
                has.add(_MET_BY_ENDING[step.ending])
        if self.models:
            has.add("models")
        if self.tools:
            has.update(("tools", "actions"))
        if run.checks:
            has.add("checks")
        if signals:
            has.add("signals")
        if run.output_keys or run.thread:
            has.add("graph")
        if len(self.by_agent) < len(run.steps):
            has.add("repeats")
        self.has = frozenset(has)
        self._returned_errors: dict[int, str | None] = {}
        self._opened_outputs: dict[int, Json] = {}
        self._views: dict[object, Any] = {}

    def graded_as(self, *, bad: bool) -> "Scan":
        """Return this scan, with the views that it has worked out, for a run that is bad or not."""
        scan = copy.copy(self)
        scan.bad = bad
        return scan

    def once(self, view: Callable[["Scan"], T]) -> T:
        """Return `view(self)`, which is worked out once for all the detectors that ask for it.

        The result must not refer to the scan, or the run would wait for the garbage collector.
        """
        if view not in self._views:
            self._views[view] = view(self)
        return cast(T, self._views[view])

    def opened_output(self, step: Step) -> Json:
        """A step's output or, if that is a string of JSON, the data in it."""
        if step.index not in self._opened_outputs:
            self._opened_outputs[step.index] = opened(step.output)
        return self._opened_outputs[step.index]

    def returned_error(self, step: Step) -> str | None:
        """The error that a step which did not raise gave as its whole result, in one line."""
        if step.index not in self._returned_errors:
            self._returned_errors[step.index] = returned_error(step)
        return self._returned_errors[step.index]

    def succeeded(self, step: Step) -> bool:
        """Whether a step returned, and what it returned is no error."""
        return has_returned(step) and not self.returned_error(step)

    @cached_property
    def replies(self) -> list[Reply]:
        """The replies of the model calls that returned, in order."""
        return [
            Reply(step.index, step, speaker_of(self.run, step), *text_and_calls(step.output))
            for step in self.models
            if step.ending == "returned" and not step.error
        ]

    @cached_property
    def calls(self) -> list[Call]:
        """The tool calls that the replies ask for, in order."""
        return [Call(**call, reply=reply) for reply in self.replies for call in reply.calls]

    @cached_property
    def hosted_calls(self) -> list[tuple[Step, HostedCall]]:
        """The calls of a provider's own tools, in order, each with the model call that made it."""
        return [(step, call) for step in self.models for call in hosted_calls_in(step.output)]

    @cached_property
    def children(self) -> dict[int | None, list[Step]]:
        """The steps that each step called, by its index. `None` has the outermost steps."""
        children: dict[int | None, list[Step]] = {}
        for step in self.run.steps:
            children.setdefault(step.parent, []).append(step)
        return children


Indexed = TypeVar("Indexed", Step, Reply, Call)


def following(items: Sequence[Indexed], index: int, most: int = MOST_TRIED) -> Sequence[Indexed]:
    """The first few of some steps, replies or calls that come after the step at `index`."""
    start = bisect.bisect(items, index, key=attrgetter("index"))
    return items[start : start + most]


def preceding(items: Sequence[Indexed], index: int, most: int = MOST_TRIED) -> Sequence[Indexed]:
    """The last few of some steps, replies or calls that come before the step at `index`."""
    end = bisect.bisect_left(items, index, key=attrgetter("index"))
    return items[max(0, end - most) : end]


def text_leaves(value: Json) -> Iterator[str]:
    """Each string in a value, without the ids and labels of its messages."""
    return (leaf for _, leaf in leaves(value) if isinstance(leaf, str))
