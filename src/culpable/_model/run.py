"""What happened: a run, its steps and the handoffs between them."""

import os
import time
from collections.abc import Mapping, Sequence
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
    owner: str | None = None
    """Of a method, its class, with the instance's `name` if it has one: `Worker(planner)`."""
    instance: int = 0
    """Tells apart the objects in one run that have the same `owner`."""
    state: Json = None
    """Of a method, the plain data that it found on `self`, in the attributes that it uses."""
    changed: Json = None
    """What it changed in place, under the name of each argument or `self`."""
    argument: str | None = None
    """In a trace, the name of its one argument. `input` is that argument, or a mapping of it."""
    untyped: bool = False
    """Its tracer has left the type of its output open: `3` may have been `"3"`."""

    @property
    def label(self) -> str:
        """The name under which it is printed and scored: `draft`, or `Planner.run`."""
        return label_of(self.agent, self.owner) if self.owner else self.agent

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
    unread: bool = False
    """It came in a mapping, and the code of those who got that names only other keys of it."""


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


class _Edges:
    """A run's edges, found on first use: `_value_edges`, and what `_follow_text` adds to them."""

    def __get__(self, record: Any, owner: type) -> tuple[Any, ...]:
        fields = vars(record) if record else {}
        if (follow := fields.get("_follow_text")) and "edges" not in fields:
            fields["edges"] = follow(record, value_edges(record))
        return fields.get("edges", ())  # type: ignore[no-any-return]


def value_edges(run: "Run") -> tuple[Edge, ...]:
    """A run's edges, without following its text if that has not been done yet."""
    fields = vars(run)
    if "edges" in fields or "_follow_text" not in fields:
        return run.edges
    if callable(found := fields["_value_edges"]):
        found = fields["_value_edges"] = found()
    return found  # type: ignore[no-any-return]


def has_text_to_follow(run: "Run") -> bool:
    return "_follow_text" in vars(run) and "edges" not in vars(run)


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
    edges: tuple[Edge, ...] = _Edges()  # type: ignore[assignment]
    started_at: float | None = None
    latency_ms: float | None = None
    ending: Ending = "returned"
    error_from: int | None = None
    """The step that the run died in."""
    output_keys: tuple[str, ...] | None = None
    """The state keys that matter to the user. `None` is all of the output."""
    output_from: tuple[int, ...] = FoundOnFirstUse()  # type: ignore[assignment]
    """The steps that wrote the result."""
    agents: tuple[str, ...] = ()
    """Every agent that the application declares, used in this run or not."""
    checks: tuple[Check, ...] = ()
    """The evidence gathered so far, which a later diagnosis starts from."""
    signals: tuple[Signal, ...] = ()
    trace_id: str | None = None
    aliases: tuple[str, ...] = ()
    """Other ids that find it, such as the one that its server gave the request."""
    transcript: bool = False
    """It was read from a conversation in which every speaker saw all that came before."""
    expected: tuple[str, ...] = ()
    """The categories and exception types that are normal in any step."""

    _always_written = ("transcript",)  # Its absence marks a run of the first release.

    _has_lazy_fields = True

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"edges": self.edges, "output_from": self.output_from}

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


def label_of(agent: str, owner: str | None) -> str:
    if not owner:
        return agent
    # A callable object is named for its class.
    return owner if owner.partition("(")[0] == agent else f"{owner}.{agent}"


def names_for(agent: str, aliases: Sequence[str], owner: str | None) -> tuple[str, ...]:
    """Every name by which a user may mean an agent, the most exact first."""
    if not owner:
        return agent, *aliases
    kind, _, name = owner.removesuffix(")").partition("(")
    owners = (owner, name, kind) if name else (kind,)
    qualified = (f"{each}.{method}" for each in owners for method in (agent, *aliases))
    return *qualified, agent, *aliases, *owners


def names_in_label(label: str) -> tuple[str, ...]:
    owner, _, agent = (
        (label, "", label.partition("(")[0]) if label[-1:] == ")" else label.rpartition(".")
    )
    return label, *names_for(agent, (), owner)


def names_of_step(step: Step) -> tuple[str, ...]:
    return names_for(step.agent, step.aliases, step.owner)


def goes_by(run: Run, part: str) -> bool:
    """Whether `part` is in a run's id, or in one of its aliases."""
    return any(part in each for each in (run.id, *run.aliases))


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


def received_by(step: Step) -> Json:
    """What `read_by` gives, and beside it what the step found on `self`."""
    return {"input": read_by(step), "self": step.state} if step.state else read_by(step)


def written_by(step: Step) -> Json:
    """Its output, and beside it what the step changed in place."""
    return {"output": step.output, "changed": step.changed} if step.changed else step.output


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
