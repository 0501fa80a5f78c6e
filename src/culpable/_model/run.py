"""What happened: a run, its steps and the handoffs between them."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias, TypeVar

from culpable._frameworks import is_plumbing_name
from culpable._model.evidence import Check
from culpable._model.record import Json, Record, evolve
from culpable._model.signals import Signal

R = TypeVar("R", bound="Run")
Kind: TypeAlias = Literal["agent", "router", "tool", "model"]
Ending: TypeAlias = Literal[
    "returned",
    "raised",
    "refused",  # strict mode stopped it on a broken contract
    "cancelled",  # or closed, abandoned, or still going when the run ended
    "paused",
]


@dataclass(frozen=True, kw_only=True)
class Step(Record):
    """One call of an agent, a router, a tool or a model."""

    index: int
    agent: str
    kind: Kind = "agent"
    parent: int | None = None
    input: Json = None
    output: Json = None
    goto: tuple[str, ...] = ()
    """Where it routed the run."""
    error: str | None = None
    """The exception, as `Type: message`."""
    role: str = "agent"
    version: str | None = None
    effects: bool | None = None
    model: str | None = None
    tokens_in: int | None = None
    tokens_out: int | None = None
    finish_reason: str | None = None
    """Why a model stopped, in its provider's word: `stop`, `length`, `content_filter`, ..."""
    parse_error: str | None = None
    """Why a model's reply could not be read as the call or the structure that was asked for."""
    tools: tuple[str, ...] | None = None
    """The tools that a model was offered. `None` if that is not known."""
    started_at: float | None = None
    """Seconds since the Unix epoch."""
    latency_ms: float | None = None
    ending: Ending = "returned"
    error_from: int | None = None
    """The step whose exception this one only passed on."""
    after: tuple[int, ...] = ()
    """The steps that control came from, whether or not data came with it."""
    reads: tuple[str, ...] | None = None
    """The state keys it read. `None` is all of its input."""
    writes: tuple[str, ...] | None = None
    """The state keys it wrote. Set only where every reader of them shows as an edge."""
    appends: tuple[str, ...] = ()
    """Those of `writes` that a reducer merged into what was there."""
    routes: tuple[str, ...] = ()
    """Everywhere it could have routed the run."""
    aliases: tuple[str, ...] = ()
    plumbing: bool = False
    """It is a framework's own part of an agent, such as its tool node, and no agent itself."""
    expected: tuple[str, ...] = ()
    """The categories and exception types that are normal in it, and in the steps inside it."""

    @property
    def calls(self) -> tuple["Step", ...]:
        """In a check, the tool calls made within this step. Elsewhere, follow `parent`."""
        return ()


@dataclass(frozen=True, kw_only=True)
class Edge(Record):
    """A handoff: `target` received something from `source`."""

    source: int
    target: int
    fields: tuple[str, ...] = ()
    observed: bool = True
    """`False` if it is only assumed from the order of the steps."""


class FoundOnFirstUse:
    """A tuple field that a function under `_find_<name>` works out when it is first read."""

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, record: Record | None, owner: type) -> tuple[Any, ...]:
        fields = vars(record) if record else {}
        if find := fields.get(f"_find_{self._name}"):
            fields[self._name] = find()
            fields.pop(f"_find_{self._name}", None)
        return fields.get(self._name, ())  # type: ignore[no-any-return]


@dataclass(frozen=True, kw_only=True)
class Run(Record):
    """One request's way through the application. Steps stand in the order they started."""

    id: str
    name: str = "run"
    thread: str | None = None
    tags: tuple[str, ...] = ()
    input: Json = None
    output: Json = None
    error: str | None = None
    steps: tuple[Step, ...] = ()
    # Following values through a live run costs as much as recording it, and few runs need it.
    edges: tuple[Edge, ...] = FoundOnFirstUse()  # type: ignore[assignment]
    started_at: float | None = None
    latency_ms: float | None = None
    ending: Ending = "returned"
    error_from: int | None = None
    """The step that the run died in."""
    output_keys: tuple[str, ...] | None = None
    """The state keys that matter to the user. `None` is all of the output."""
    output_from: tuple[int, ...] = ()
    """The steps that wrote the result."""
    agents: tuple[str, ...] = ()
    """Every agent that the application declares, used in this run or not."""
    checks: tuple[Check, ...] = ()
    """The evidence gathered so far, which a later diagnosis starts from."""
    signals: tuple[Signal, ...] = ()
    trace_id: str | None = None
    transcript: bool = False
    """It was read from a conversation in which every speaker saw all that came before."""
    expected: tuple[str, ...] = ()
    """The categories and exception types that are normal in any step."""

    _always_written = ("transcript",)  # Its absence marks a run of the first release.

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"edges": self.edges}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        run = super().from_dict(data)
        cited = [run.error_from, *run.output_from]
        for place, step in enumerate(run.steps):
            if step.index != place:
                raise ValueError(f"the step in place {place} has index {step.index}")
            if step.parent is not None and step.parent >= place:
                raise ValueError(f"step {place} starts before its parent")
            cited += (step.parent, step.error_from, *step.after)
        for edge in run.edges:
            cited += (edge.source, edge.target)
        for check in run.checks:
            cited += (check.step, check.consumer_step, *check.related)
        for index in set(cited):
            if index is not None and not 0 <= index < len(run.steps):
                raise ValueError(f"it refers to step {index}, but has {len(run.steps)} steps")
        return run if "transcript" in data else _with_fields_from_names(run)


def _with_fields_from_names(run: R) -> R:
    """A run of the first release, which told plumbing and transcripts by their names."""
    steps = tuple(
        evolve(step, plumbing=True)
        if step.kind in ("agent", "router")
        and is_plumbing_name(step.agent, step.parent is not None)
        else step
        for step in run.steps
    )
    is_transcript = run.name in ("chat", "who-and-when") and run.started_at is None
    return evolve(run, steps=steps, transcript=is_transcript)


def result_of(run: Run) -> Json:
    """The part of a run's output that matters to its user."""
    if run.output_keys is None or not isinstance(run.output, dict):
        return run.output
    return {key: run.output.get(key) for key in run.output_keys}


def read_by(step: Step) -> Json:
    """The part of its input that a step looked at."""
    if step.reads is None or not isinstance(step.input, dict):
        return step.input
    return {key: value for key, value in step.input.items() if key in step.reads}


def is_traced(step: Step) -> bool:
    """Whether it is a graph's node, and everyone who read what it wrote shows as an edge."""
    return step.writes is not None


def is_tool(step: Step) -> bool:
    return step.kind == "tool" or step.role == "tool"


def is_agent(step: Step) -> bool:
    """Whether it is the application's own agent: no tool, model call, router or plumbing."""
    return step.kind == "agent" and step.role != "tool" and not step.plumbing


def speaker_of(run: Run, step: Step) -> Step:
    """The step that answers for this one's output. A model call speaks for its agent."""
    return run.steps[step.parent] if step.kind == "model" and step.parent is not None else step


def raised_by(step: Step) -> str | None:
    """The step's own exception: not one that it passed on, or that strict mode raised in it."""
    return step.error if step.error_from is None and step.ending != "refused" else None


_latest = 0


def new_run_id() -> str:
    """An id that sorts by time, also where the clock is coarse or steps back."""
    global _latest
    _latest = now = max(time.time_ns(), _latest + 1)
    return f"{now:016x}{os.urandom(5).hex()}"
