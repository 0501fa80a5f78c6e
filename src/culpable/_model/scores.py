"""The figures of a scorecard. Each has the ids of a few runs that show it, latest first."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from culpable._model.record import Json, Record
from culpable._model.text import one_line

Ids: TypeAlias = tuple[str, ...]
Change: TypeAlias = Literal[
    "new_value",
    "vanished_value",
    "value_shift",
    "new_field",
    "vanished_field",
    "null",
    "type",
    "route",
    "cause",
]


@dataclass(frozen=True, kw_only=True)
class Score(Record):
    """How often something passed, of the times that it was checked.

    `passed_runs`, `failed_runs` and `unchecked_runs` hold the ids of the five latest of each kind.
    """

    passed: int
    failed: int
    unchecked: int
    rate: float | None
    """`None` if it was never checked."""
    interval: tuple[float, float] | None
    """Wilson's 95% interval for the rate."""
    passed_runs: Ids
    failed_runs: Ids
    unchecked_runs: Ids

    @property
    def at_most(self) -> float | None:
        """An upper bound on the rate where only failures were seen, and otherwise `None`.

        An agent with no checks that sometimes raises has a `rate` of 0, which says nothing.
        This is the rate if all that went unchecked was good.
        """
        only_failures = self.failed and self.unchecked and not self.passed
        return self.unchecked / (self.failed + self.unchecked) if only_failures else None


@dataclass(frozen=True, kw_only=True)
class Usage(Record):
    """Latency, to within 1%, and tokens in all. A node's include those of the steps inside it."""

    p50_ms: float | None
    p95_ms: float | None
    tokens_in: int
    tokens_out: int
    slowest_runs: Ids
    costliest_runs: Ids


@dataclass(frozen=True, kw_only=True)
class Share(Record):
    """One part of a larger count."""

    name: str
    count: int
    runs: Ids


@dataclass(frozen=True, kw_only=True)
class NodeScore(Record):
    """The score of an agent's own work: its checks, rubric, `returns` and errors.

    A failure counts even if the run recovered from it. A renamed agent is counted under its new
    name if it lists the old one in `aliases`.

    A worker made with `create_agent` or `create_react_agent` is one node, though its tools keep
    their own rows. Its inner nodes, hooks and routers are known by the names that LangGraph gives
    them, such as `model`, `agent`, `tools` and `should_continue`. To give an inner step of your own
    a row, name it something else.
    """

    agent: str
    kind: str
    steps: int
    score: Score
    usage: Usage
    versions: tuple[Share, ...]
    """Runs by the agent's version and model, where either is known."""


@dataclass(frozen=True, kw_only=True)
class EdgeScore(Record):
    """The scores of the handoffs from one agent to another.

    A broken field that others only copied counts against the agent that wrote it. A handoff inside
    a worker is listed only if it broke `accepts` or was judged under `needs`.
    """

    producer: str | None
    """`None` is the run's input."""
    consumer: str
    handoffs: int
    contract: Score
    judged: Score
    """By the consumer's `needs` alone."""
    fields: tuple[Share, ...]
    """The fields that broke the contract."""

    @property
    def place(self) -> str:
        """The handoff as text, such as `triage -> route`."""
        return one_line(f"{self.producer or 'input'} -> {self.consumer}")


@dataclass(frozen=True, kw_only=True)
class PathScore(Record):
    """The verdicts on the runs that took one route."""

    agents: tuple[str, ...]
    """In the order of their first steps; parallel ones by name."""
    repeated: tuple[str, ...]
    """The agents that ran more than once."""
    runs: int
    score: Score
    usage: Usage

    @property
    def place(self) -> str:
        """The route as text. `draft*` means that `draft` ran more than once."""
        names = (name + "*" * (name in self.repeated) for name in self.agents)
        return one_line(" > ".join(names)) or "(no agents)"


@dataclass(frozen=True, kw_only=True)
class Association(Record):
    """Something that unexplained runs share and good runs lack. It need not be their cause.

    Values, types, fields, sizes, versions and the agents that ran are compared. A trait is listed
    if it is four times as frequent in the failed runs, and passes Fisher's test at 1% after a
    correction for the number of traits.
    """

    agent: str | None
    """`None` is the run's input."""
    field: str | None
    """Empty for the value as a whole, and `None` if it is about no value."""
    message: str
    """What they share, without the counts."""
    failed: tuple[int, int]
    """In how many of the unexplained runs, out of how many."""
    good: tuple[int, int]
    runs: Ids

    def __str__(self) -> str:
        failed, good = (f"{count:,} of {total:,}" for count, total in (self.failed, self.good))
        return f"{self.message} in {failed} failed runs and {good} good ones"


@dataclass(frozen=True, kw_only=True)
class CauseCount(Record):
    """The failed runs that one fix would address. Those with no cause are `unexplained`."""

    kind: str
    """`step`, `handoff`, `input` or `unexplained`."""
    agent: str | None
    consumer: str | None
    category: str | None
    field: str | None
    rule: str | None = None
    """The sentence of the agent's prompt that these runs broke. Such a row has no `category`."""
    fingerprint: str = ""
    """As in the log line, and for `show --fingerprint`."""
    count: int
    share: float
    """Of all failed runs."""
    reason: str
    """The commonest reason."""
    reasons: tuple[Share, ...] = ()
    """Each reason with its count, the commonest first.

    Past 64 different reasons, those that differ only in numbers are merged. If that still leaves
    more, this is empty, and `reason` comes from a sample of 32 runs.
    """
    bases: tuple[Share, ...]
    missed_by: tuple[Share, ...]
    """The agents that received the faulty work, and failed their own checks on it."""
    suspects: tuple[Share, ...]
    """Of unexplained runs: how often each agent was the first suspect."""
    runs: Ids
    associations: tuple[Association, ...] = ()
    """Of unexplained runs: what some of them share by more than chance, the most frequent first."""

    @property
    def place(self) -> str:
        """The agent or the handoff as text, such as `triage -> route`."""
        start = self.agent or self.kind
        if not self.consumer or self.consumer == start:
            return one_line(start)
        return one_line(f"{start} -> {self.consumer}")


@dataclass(frozen=True, kw_only=True)
class GuardCount(Record):
    """How often one rule blocked an agent or a tool, or had it try again."""

    kind: str
    """`blocked` or `retried`."""
    agent: str
    rule: str
    """The name of the precondition or the check, or `returns`."""
    count: int
    runs: Ids


@dataclass(frozen=True, kw_only=True)
class Drift(Record):
    """One way in which runs differ from a baseline by more than chance.

    The run's input, each agent's output and any input built outside a step are compared, six levels
    deep and in the first and last 16 items of a list. `kind` is one of:

    - `new_value`, `vanished_value`: A field of recurring labels gained or lost one.
    - `value_shift`: A value became five times as common, or as rare.
    - `new_field`, `vanished_field`: A field appeared, or went missing in some runs.
    - `null`, `type`: A field turned null or changed type. `1` and `1.0` differ.
    - `route`: A route is new, gone, or taken at another rate.
    - `cause`: A cause changed in frequency, in all runs or under one version or model.
    """

    kind: Change
    place: str
    """The handoff, route or cause, as text."""
    message: str
    """What changed there, without the counts."""
    agent: str | None = None
    """The producer, or the agent at fault."""
    field: str | None = None
    """Such as `documents[].status`. Empty for the value as a whole."""
    value: Json = None
    before: tuple[int, int]
    """In how many of the baseline's runs, out of how many that could have shown it."""
    after: tuple[int, int]
    runs: Ids = ()
    baseline_runs: Ids = ()
    alarm: bool = True
    """`False` for a cause that became rarer, and for a new value that may be chance."""

    def __str__(self) -> str:
        before, after = (f"{count:,} of {total:,}" for count, total in (self.before, self.after))
        return one_line(f"{self.place}: {self.message} ({after} runs, was {before})")


@dataclass(frozen=True, kw_only=True)
class GroupCause(Record):
    """How many runs of a group have one cause."""

    fingerprint: str
    name: str
    count: int


@dataclass(frozen=True, kw_only=True)
class GroupScore(Record):
    """The verdicts on the runs that have one value under a key of their metadata."""

    value: str | None
    """`None` stands for the runs that lack the key."""
    runs: int
    passed: int
    failed: int
    unchecked: int
    rate: float | None
    interval: tuple[float, float] | None
    causes: tuple[GroupCause, ...]
    """The commonest first."""


@dataclass(frozen=True, kw_only=True)
class Scores(Record):
    """All the figures of a scorecard, which is what its renderers take."""

    runs: int
    statuses: dict[str, int]
    overall: Score
    usage: Usage
    nodes: tuple[NodeScore, ...]
    edges: tuple[EdgeScore, ...]
    paths: tuple[PathScore, ...]
    causes: tuple[CauseCount, ...]
    guards: tuple[GuardCount, ...] = ()
