"""What the parts of the tracker know of one graph call, such as who wrote each key."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from culpable import Check, Step
from culpable._adapt import Json, Position, Recording, guarded_specs
from culpable_adapters._guards import add_fault_or_stop
from culpable_adapters.langchain.unreported import has_guards
from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.nodes import NodeSpecs

GRAPH_PART = "part of the graph"
"""What a gap says was not recorded, after a fault of ours."""
_APPENDERS_KEPT = 24


class GraphContext:
    """One call of one graph."""

    def __init__(
        self, loop: pregel.Loop, here: Position, node_specs: NodeSpecs, is_hosted: bool
    ) -> None:
        self.loop = loop
        self.here = here
        self.recording = here.recording
        self.parent = here.parent
        self.node_specs = node_specs
        self.is_hosted = is_hosted
        """It runs within a task of another graph."""
        self.is_nested = pregel.is_nested(loop)
        """LangGraph takes it for a subgraph."""
        self.graph = pregel.graph_of(loop)
        self.channels = pregel.state_channels(self.graph)
        self.has_keys = bool(self.channels)
        self.ledger = Ledger(self.recording)
        self.last: tuple[int, ...] = () if here.previous is None else (here.previous,)
        """The steps of the latest superstep."""
        self.may_block = bool(guarded_specs)
        """Some spec in the process has a guard, which may block a tool."""
        self.hears_every_tool = self.may_block and has_guards(self.recording, node_specs.given)
        self.has_paused_task = False
        self.explained_errors: set[int] = set()
        """The ids of the errors that have been blamed on a step."""

    def add_fault_or_stop(self, error: Exception) -> None:
        """Note a fault after which code runs outside any step, where no guard would hold."""
        add_fault_or_stop(self.recording, GRAPH_PART, error, self.node_specs.has_requires)

    def innermost(self, step: Step, did_it: Callable[[Step], bool]) -> Step:
        """The innermost agent or tool within `step` that `did_it`, or else `step` itself.

        A model call is never the answer: its agent is.
        """
        for child in reversed(self.recording.steps[step.index + 1 :]):
            if child.parent == step.index and child.kind in ("agent", "tool") and did_it(child):
                return self.innermost(child, did_it)
        return step

    def add_loss(self, step: int | None, category: str, reason: str) -> None:
        """Add a failed check on a step whose update or route the graph could not take."""
        check = Check(
            name=category, category=category, status="fail", method="lost", step=step, reason=reason
        )
        self.recording.add_check(check)


@dataclass(slots=True)
class Writes:
    """What one task wrote to the state."""

    steps: Mapping[str, tuple[int, ...]]
    """By key: the node's step and, if that is a subgraph, the steps within it that wrote it."""
    appended: tuple[str, ...] = ()
    """The keys whose reducers merged the write into what they held."""
    read: Container[str] | None = None
    """The keys that the node had read, and so built on. `None` is all of them."""


NO_WRITES = Writes({})


class Ledger:
    """The steps that wrote each key of one graph call's current state."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.writers: dict[str, tuple[int, ...]] = {}
        self.latest: dict[str, tuple[int, ...]] = {}
        """Of `writers`, those whose work no later one has built on."""
        self.replaced: set[str] = set()
        """The keys that hold nothing of what the graph was given."""
        self.inherited: list[tuple[int, list[str]]] = []
        """Who read which keys while they still held something that the graph was given."""
        self._lent: dict[str, tuple[Json, list[int]]] = {}
        """For each key that holds a container, its snapshot and the steps that were given it."""

    def commit(self, superstep: Iterable[Writes]) -> None:
        """Apply the writes of the tasks of one superstep."""
        replaced = set()
        appenders: dict[str, tuple[int, ...]] = {}
        built_on = set()
        for writes in superstep:
            for key, steps in writes.steps.items():
                if self._lent:
                    self._lent.pop(key, None)
                if key in writes.appended:
                    appenders[key] = appenders.get(key, ()) + steps
                    if writes.read is None or key in writes.read:
                        built_on.add(key)
                elif key in replaced:
                    self.writers[key] = self.latest[key] = self.writers[key] + steps
                else:
                    self.writers[key] = self.latest[key] = steps
                    replaced.add(key)
        self.replaced |= replaced
        for key, steps in appenders.items():
            if key not in replaced:
                standing = () if key in built_on else self.latest.get(key, ())
                self.latest[key] = standing + steps
                self.writers[key] = self._recent_appenders(key, steps[0]) + steps

    def _recent_appenders(self, key: str, successor: int) -> tuple[int, ...]:
        """The latest steps that appended to `key`. Older ones are linked to `successor`.

        An edge from each appender to each later reader would make a long loop quadratic.
        """
        writers = self.writers.get(key, ())
        for step in writers[:-_APPENDERS_KEPT]:
            self._recording.link(step, successor, (key,), observed=False)
        return writers[-_APPENDERS_KEPT:]

    def lend(self, key: str, value: Json, step: int) -> None:
        """Note that a step is given the container under `key`, and may change it in place."""
        self._lent.setdefault(key, (value, []))[1].append(step)

    def notice_changes(self, state: Mapping[str, Any]) -> None:
        """Count a value's borrowers as its writers, if it has changed without a write."""
        if not self._lent:
            return
        for key, (value, borrowers) in list(self._lent.items()):
            now = state.get(key, value)
            if now is not value and now != value:
                del self._lent[key]
                self.writers[key] = (*self.writers.get(key, ()), *borrowers)[-_APPENDERS_KEPT:]
                self.latest[key] = (*self.latest.get(key, ()), *borrowers)

    def forget(self, key: str) -> None:
        self.writers.pop(key, None)
        self.latest.pop(key, None)

    def hand_to(self, caller: int) -> None:
        """Link every writer to the step that called the graph, which may use any of its state."""
        self._recording.link_reader(caller, self.writers.copy())
