"""LangGraph's tasks, and the attempts that become their steps."""

from collections.abc import Container, Sequence
from typing import Any

from langgraph.errors import GraphBubbleUp, ParentCommand

from culpable._adapt import OpenStep, Position, Recording, current, guarded
from culpable._adapt.guards import GUARDS
from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.nodes import Node, StepDefinition
from culpable_adapters.langgraph.reads.tracking_dict import ReadTrackingDict
from culpable_adapters.langgraph.tracking.context import GRAPH_PART, GraphContext
from culpable_adapters.langgraph.tracking.ledger import Entry
from culpable_adapters.langgraph.updates import (
    choice_in,
    destinations_of,
    has_send,
    update_and_goto,
)


class Attempt:
    """One attempt of a node, or one decision of a router."""

    read: Any = None
    """The keys that it asked for. `None` is all of them."""
    returned: Any = None
    update: Any = None
    inner: tuple[GraphContext, ...] = ()
    """The graphs that ran within it."""
    is_lent = False
    ends_in_parent_command = False
    """It ended with a `Command` that one of those sent to its parent."""

    def __init__(self, definition: StepDefinition, step: OpenStep, state: Any) -> None:
        self.definition = definition
        self.step = step
        self.state = self.lent = state

    @property
    def recording(self) -> Recording:
        return self.step.recording

    def enter(self) -> Position:
        self.step.absorbs = self.definition.callee
        return self.step.position_inside()

    def take_back(self, returned: Any) -> Any:
        """What the step returned, with the real state in place of the lent one."""
        lent, self.lent = self.lent, self.state
        if self.is_lent:
            self.is_lent = False
            try:
                self.read = self.definition.read_tracker.keys_read(lent)
            except Exception as error:
                self.recording.add_fault(GRAPH_PART, error)
        if type(lent) is ReadTrackingDict:
            lent.write_back(self.state)
            return self.state if returned is lent else returned
        return returned

    @guarded(GRAPH_PART)
    def close(self, returned: Any) -> None:
        self.returned = self.update = returned
        if type(returned) is dict:
            self.step.close(returned)
        else:
            self.update, goto = update_and_goto(returned)
            self.step.close(self.update, goto=goto)

    @guarded(GRAPH_PART)
    def close_router(self, returned: Any, ends: dict[Any, str] | None) -> None:
        self.returned = returned
        if not self.definition.needs_state and has_send(returned):
            self.step.set_input(self.state)  # It shows that the router only passed the data on.
        self.step.close(choice_in(returned), goto=destinations_of(returned, ends))

    @guarded(GRAPH_PART)
    def fail(self, error: BaseException, state_keys: Container[str] | None) -> None:
        self.take_back(None)
        if isinstance(error, ParentCommand):
            self.ends_in_parent_command = True
            self.close(error.args[0])
        elif isinstance(error, GraphBubbleUp):
            self.step.stop("paused")
        else:
            if not self.definition.needs_state:  # It does now, to show who gave it a bad one.
                self.step.set_input(self.state)
            self.step.fail(error, state_keys)


class Task:
    """One of LangGraph's tasks: a node's attempts, each with the decisions of its routers."""

    after: tuple[int, ...] = ()
    sender: int | None = None
    """The step whose `Send` it is."""
    attempt: Attempt | None = None
    """The node's last attempt."""
    earlier: int | None = None
    """The step that did this task's work before the run was paused."""
    earlier_entries: Sequence[Entry] = ()
    is_shimmed = False

    def __init__(self, context: GraphContext, raw: pregel.RawTask, node: Node) -> None:
        self.context = context
        self.recording: Recording = context.recording
        self.raw = raw
        self.input = raw.input
        self.node = node
        self.attempts: list[Attempt] = []

    def open(self, definition: StepDefinition, state: Any) -> Attempt:
        """Opens the step of a new attempt, or of a router's decision."""
        context, recording, attempts = self.context, self.recording, self.attempts
        is_node = definition is self.node.definition
        if is_node and self.attempt and self.attempt.step.record.ending == "cancelled":
            # Only a timeout cancels an attempt and then starts another.
            self.attempt.step.set(ending="raised", error="NodeTimeoutError: it ran out of time")
        after = self.after
        if attempts and attempts[-1].step.index is not None:
            after = (attempts[-1].step.index,)
        # A replay matches steps by their input, and a monitor's `agents=` may check any step.
        has_state = bool(definition.needs_state or recording.replay or recording.overlay)
        step = OpenStep(
            recording,
            definition.spec,
            state if has_state else None,
            context.parent,
            kind=None if is_node else "router",
            traced=context.has_keys,
            wildcard=context.node_specs.wildcard,
            after=after,
            routes=definition.routes,
            enforces=GUARDS if is_node else (),
            plumbing=context.is_plumbing(definition),
        )
        attempt = Attempt(definition, step, state)
        attempts.append(attempt)
        if is_node:
            self.attempt = attempt
        return attempt

    def needs_guard(self, definition: StepDefinition) -> bool:
        """Whether the node's steps will have a guard, with all that `agents=` says of it."""
        spec, context = definition.spec, self.context
        wildcard, overlay = context.node_specs.wildcard, self.recording.overlay
        if wildcard or overlay:
            may_be_agent = not context.is_plumbing(definition) or isinstance(self, CallTask)
            for each in filter(None, (wildcard, overlay)):
                spec = each.over(spec, may_be_agent)
        if self.recording.guards and spec.acts:
            return True
        return spec.may_stop and self.recording.needs_guard(spec)

    def check_and_lend(self, attempt: Attempt, state: Any) -> None:
        """Checks `accepts`, and chooses the state that the attempt is given."""
        attempt.state = attempt.lent = state
        if attempt.step.spec.accepts:
            attempt.step.check_input(state)
        if self.context.has_keys:
            attempt.lent, attempt.is_lent = attempt.definition.read_tracker.lend(state), True

    def arguments_of(self, state: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments of the user's function, for a replay to see or change."""
        return (state,), {}

    def state_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return args[0]

    def leave(self) -> None:
        """Moves the caller's position past the node's attempt. Only a `@task` has a caller."""

    def position_inside(self) -> Position:
        """The position of code that runs within the node's last attempt."""
        return self.attempt.step.position_inside() if self.attempt else self.context.here


class CallTask(Task):
    """The call of a `@task`. Like any function in a run, it follows what its caller waited for."""

    def __init__(
        self, context: GraphContext, raw: pregel.RawTask, node: Node, here: Position
    ) -> None:
        super().__init__(context, raw, node)
        self._here = here

    def open(self, definition: StepDefinition, state: Any) -> Attempt:
        here = current()
        if here is not None and here.recording is self.recording and not self.attempt:
            self._here = here
        given = definition.signature.input_of(*state)
        step = OpenStep(
            self.recording,
            definition.spec,
            given,
            self._here.parent,
            self._here.enter(),
            wildcard=self.context.node_specs.wildcard,
            enforces=GUARDS,
        )
        if self.attempt and self.attempt.step.index is not None:
            step.set(after=(self.attempt.step.index,))
        self.attempt = Attempt(definition, step, state)
        return self.attempt

    def check_and_lend(self, attempt: Attempt, state: Any) -> None:
        attempt.state = attempt.lent = state
        if attempt.step.spec.accepts:
            attempt.step.check_input(attempt.definition.signature.input_of(*state))

    def arguments_of(self, state: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return state  # type: ignore[no-any-return]

    def state_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return args, kwargs

    def leave(self) -> None:
        if self.attempt:
            self.attempt.step.position_after(self._here)
