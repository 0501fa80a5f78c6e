"""What happened: a run, its steps and the handoffs between them."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias

from culpable._model.evidence import Check
from culpable._model.record import Json, Later, LazyField, Local, Record
from culpable._model.signals import Signal
from culpable._model.upgrade import upgraded_run

Kind: TypeAlias = Literal["agent", "router", "tool", "model"]
Ending: TypeAlias = Literal[
    "returned",
    "raised",
    "refused",  # a guard or strict mode stopped it
    "cancelled",  # or closed, abandoned, or still going when the run ended
    "paused",
]


@dataclass(frozen=True, kw_only=True)
class Step(Record):
    """One call of an agent, a router, a tool or a model.

    A check is given the step that it checks, and `run.steps` has them all. Its values are JSON
    copies, made when they were passed, with placeholders for secrets.

    A value that cannot be recorded as it is becomes a placeholder, `<culpable:KIND ...>`. The kinds
    are `redacted`, `cycle`, `number` (NaN or an infinity), `bytes` (not UTF-8), `iterator`,
    `object` (no model, dataclass, collection or known scalar) and `cut`. A cut value is past a
    limit, such as 500,000 items or 16,000,000 characters in all, or would have to be fetched, such
    as an ORM's relation. A check that fails because it read a placeholder is a gap. In a live run,
    checks see the real secrets, and one that fails is called again without them, to get a reason
    that is safe to log.

    Args:
        index: Its place in `run.steps`. Other records refer to a step by this number.
        agent: The name of the agent, router, tool or model that was called.
        kind: Which of those four it is.
        parent: The index of the step within which it was called, if any.
        input: Its one argument, or a mapping of its arguments by name.
        output: What it returned. A generator's output is the list of its items.
        role: What `agent(role=...)` declared, as are `version`, `effects` and `aliases`.
        source: `path.py:line` of the application's function, from the working folder if the file
            lies inside that. A model call and a framework's own step have none. A step from a trace
            has one if its span has the `code.*` attributes.
        model: The model's name, for a model call. `tokens_in` and `tokens_out` give its usage.
        latency_ms: How long it took.
        ending: `returned`, `raised`, `refused` (by a guard or strict mode), `cancelled` or
            `paused`.

    Example:
        >>> def cites_a_page(step: Step) -> bool:
        ...     return step.input["url"] in step.output
        >>> cites_a_page(Step(index=0, agent="draft", input={"url": "/faq"}, output="See /faq."))
        True
    """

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
    error_source: str | None = None
    """`path.py:line` of the application's line that raised it, unless the step passed it on."""
    role: str = "agent"
    version: str | None = None
    effects: bool | None = None
    source: str | None = None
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
    """In a trace, the name of its one argument. `input` is that argument, or a mapping of it.

    `accepts` may describe either form. Several positional arguments stay `{"args", "kwargs"}`, and
    only the keywords among them are held to `accepts`.
    """
    untyped: bool = False
    """Its tracer wrote `3` and `"3"` alike, so `returns` fails only if it fails for both."""

    @property
    def label(self) -> str:
        """The name under which it is printed and scored: `draft`, or `Planner.run`."""
        if self.owner:
            return label_of(self.agent, self.owner)
        return self.agent

    @property
    def calls(self) -> tuple["Step", ...]:
        """In a check, the tool calls made within this step. Elsewhere, follow `parent`."""
        return ()


@dataclass(frozen=True, kw_only=True)
class Edge(Record):
    """A handoff: `target` received something from `source`.

    In a watched graph, it is a state key that one node wrote and another read. Between plain
    functions, it is a value that one step returned or changed in place and another received, whole
    or in part. Text counts too: a short output, or five words, an id or a figure from a longer one,
    found in another step's input or prompt.

    Args:
        source: The index of the step that gave it.
        target: The index of the step that received it.
        fields: The keys that passed between them, where those are known.

    Example:
        for edge in run.edges:
            print(run.steps[edge.source].agent, "->", run.steps[edge.target].agent, edge.fields)
    """

    source: int
    target: int
    fields: tuple[str, ...] = ()
    observed: bool = True
    """`False` if it is only assumed from the order of the steps."""
    unread: bool = False
    """Set only in runs that release 0.2 stored, and no longer read."""


class EdgesLater(Later):
    """A run's edges, to be found in two stages: by whole values, and then by following text.

    The store keeps the first stage, and leaves the dearer second to whoever reads the run.
    """

    __slots__ = ("_by_value", "_follow_text")

    def __init__(
        self,
        by_value: tuple[Edge, ...] | Callable[[], tuple[Edge, ...]],
        follow_text: Callable[["Run", tuple[Edge, ...]], tuple[Edge, ...]],
    ) -> None:
        self._by_value = by_value
        self._follow_text = follow_text

    def by_value(self) -> tuple[Edge, ...]:
        edges = self._by_value
        if callable(edges):
            edges = self._by_value = edges()
        return edges

    def find(self, run: "Run") -> tuple[Edge, ...]:
        return self._follow_text(run, self.by_value())


def value_edges(run: "Run") -> tuple[Edge, ...]:
    """Return a run's edges, without following its text if that has not been done yet."""
    edges = vars(run).get("edges")  # Not `run.edges`, which would work them out.
    if isinstance(edges, EdgesLater):
        return edges.by_value()
    return run.edges


def has_text_to_follow(run: "Run") -> bool:
    """Whether `run.edges` may hold more than `value_edges` gives."""
    return isinstance(vars(run).get("edges"), EdgesLater)


class RunLocal(Local):
    """The context for `monitor.diagnose(run)` and `why(run, value)`, which get only the run.

    Args:
        specs: Each step's `Spec`, if this process recorded the run. See `recorded_specs`.
        find_earlier_turns: Reads the runs before it on its thread. See `earlier_turns`.
    """

    __slots__ = ("find_earlier_turns", "specs")

    def __init__(
        self, specs: tuple[Any, ...], find_earlier_turns: Callable[[], Sequence[Any]] | None = None
    ) -> None:
        self.specs = specs
        self.find_earlier_turns = find_earlier_turns


@dataclass(frozen=True, kw_only=True)
class Run(Record):
    """One request's way through the application.

    `result.run` is the run that a monitor has just recorded, and `culpable.read` gives those in a
    store or a file. A run never changes. `to_dict` and `from_dict` turn it into JSON and back.

    A precondition gets a `RunSoFar`, which adds `results(name)` and `messages`. A finished run has
    neither, so an outcome check reads `steps`.

    Args:
        id: Its unique id. Those of recorded runs sort by time.
        name: The name of the function, the graph or the `monitor.start` block.
        thread: The conversation that it is a turn of, if any.
        tags: The application's own labels for it.
        metadata: The application's own keys, such as a customer or a release, with their values.
        input: The request.
        output: The result.
        error: The exception that ended it, as `Type: message`.
        steps: Every call in it, in the order that they started.
        edges: The handoffs between those steps.
        started_at: Seconds since the Unix epoch.
        latency_ms: How long it took.
        ending: Whether it returned, raised, was cancelled or paused.
        signals: What users did or said about it.
        trace_id: The id of the OpenTelemetry trace that it belongs to.

    Example:
        >>> from culpable import Monitor, agent
        >>> shout = agent(name="shout")(str.upper)
        >>> run = Monitor().run(shout, "hello").run
        >>> [(step.agent, step.output) for step in run.steps]
        [('shout', 'HELLO')]
    """

    id: str
    name: str = "run"
    thread: str | None = None
    tags: tuple[str, ...] = ()
    metadata: dict[str, Json] = field(default_factory=dict, hash=False)
    input: Json = None
    output: Json = None
    error: str | None = None
    steps: tuple[Step, ...] = ()
    edges: tuple[Edge, ...] = LazyField()  # type: ignore[assignment]
    started_at: float | None = None
    latency_ms: float | None = None
    ending: Ending = "returned"
    error_from: int | None = None
    """The step that the run died in."""
    error_source: str | None = None
    """`path.py:line` of the application's line that raised `error`, if that was in no step."""
    output_keys: tuple[str, ...] | None = None
    """The state keys that matter to the user. `None` is all of the output."""
    output_from: tuple[int, ...] = LazyField()  # type: ignore[assignment]
    """The steps that wrote the result."""
    agents: tuple[str, ...] = ()
    """Every agent that the application declares, used in this run or not."""
    checks: tuple[Check, ...] = ()
    """The evidence gathered so far, which a later diagnosis starts from."""
    signals: tuple[Signal, ...] = ()
    trace_id: str | None = None
    span_id: str | None = None
    """The span of that trace under which a later verdict goes."""
    pipeline: str | None = None
    """In a stored run, `module:name` of the watched graph or the function, if it has a name."""
    monitor: str | None = None
    """The same for its monitor. `verify` takes both."""
    aliases: tuple[str, ...] = ()
    """Other ids that find it, such as the one that its server gave the request."""
    transcript: bool = False
    """It was read from a conversation in which every speaker saw all that came before."""
    expected: tuple[str, ...] = ()
    """The categories and exception types that are normal in any step."""
    context: Json = None
    """What a framework's call was given beside its input, such as a graph's `context`."""
    secret_digests: tuple[str, ...] = ()
    """Keyed hashes of its secrets, by which any process can hide them in a comment on it."""

    _local: RunLocal | None = field(default=None, init=False, compare=False, repr=False)

    _always_written = ("transcript",)  # Its absence marks a run of the first release.

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Return the run that `to_dict` gave `data` for, in this release or an earlier one.

        Raises:
            ValueError: If `data` is no run, or refers to a step that it does not have.
        """
        run = super().from_dict(upgraded_run(data))
        _check_indexes(run)
        return run


def _check_indexes(run: Run) -> None:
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


def trimmed_name(name: str) -> str:
    """A name without the spaces and line breaks that a YAML string leaves around and inside it."""
    return " ".join(name.split())


def label_of(agent: str, owner: str | None) -> str:
    """The name under which an agent is printed: `draft`, or `Planner.run` for a method."""
    if not owner:
        return agent
    class_name = owner.partition("(")[0]
    if class_name == agent:  # A callable object is named for its class.
        return owner
    return f"{owner}.{agent}"


def names_for(agent: str, aliases: Sequence[str], owner: str | None) -> tuple[str, ...]:
    """Every name by which a user may mean an agent, the most exact first."""
    if not owner:
        return agent, *aliases
    class_name, _, instance_name = owner.removesuffix(")").partition("(")
    owners = [class_name]
    if instance_name:
        owners = [owner, instance_name, class_name]
    qualified = [f"{name}.{method}" for name in owners for method in (agent, *aliases)]
    return *qualified, agent, *aliases, *owners


def names_in_label(label: str) -> tuple[str, ...]:
    """Every name by which a user may mean the agent that has this label."""
    if label.endswith(")"):  # A callable object, such as `Worker(planner)`.
        owner, agent = label, label.partition("(")[0]
    else:
        owner, _, agent = label.rpartition(".")
    return label, *names_for(agent, (), owner)


def names_of_step(step: Step) -> tuple[str, ...]:
    """Every name by which a user may mean a step's agent, the most exact first."""
    return names_for(step.agent, step.aliases, step.owner)


def goes_by(run: Run, part: str) -> bool:
    """Whether `part` is in a run's id, or in one of its aliases."""
    return any(part in name for name in (run.id, *run.aliases))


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
    """The input that a step looked at, and beside it what the step found on `self`."""
    if step.state:
        return {"input": read_by(step), "self": step.state}
    return read_by(step)


def written_by(step: Step) -> Json:
    """A step's output, and beside it what the step changed in place."""
    if step.changed:
        return {"output": step.output, "changed": step.changed}
    return step.output


def is_traced(step: Step) -> bool:
    """Whether it is a graph's node, and everyone who read what it wrote shows as an edge."""
    return step.writes is not None


def has_returned(step: Step) -> bool:
    """Whether a step returned without an error, and so has an output to check."""
    return step.ending == "returned" and step.error is None


def is_tool(step: Step) -> bool:
    """Whether a framework or the developer says that a step is a tool."""
    return step.kind == "tool" or step.role == "tool"


def is_agent(step: Step) -> bool:
    """Whether it is the application's own agent: no tool, model call, router or plumbing."""
    return step.kind == "agent" and step.role != "tool" and not step.plumbing


def is_person(step: Step) -> bool:
    """Whether a step of a transcript is a message that no agent wrote."""
    return step.agent in ("human", "user", "system")


def speaker_of(run: Run, step: Step) -> Step:
    """The step that answers for this one's output. A model call speaks for its agent."""
    if step.kind == "model" and step.parent is not None:
        return run.steps[step.parent]
    return step


def raised_by(step: Step) -> str | None:
    """The step's own exception: not one that it passed on, or that strict mode raised in it."""
    if step.error_from is not None or step.ending == "refused":
        return None
    return step.error


_latest = 0


def new_run_id() -> str:
    """An id that sorts by time, also where the clock is coarse or steps back."""
    global _latest
    _latest = now = max(time.time_ns(), _latest + 1)
    return f"{now:016x}{os.urandom(5).hex()}"
