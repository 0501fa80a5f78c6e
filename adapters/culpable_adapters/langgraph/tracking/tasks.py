"""LangGraph's tasks, and the attempts that become their steps."""

from typing import Any

from langgraph.errors import GraphBubbleUp, ParentCommand

from culpable._adapt import GUARDS, OpenStep, Position, current, guarded, position
from culpable_adapters.langchain.unreported import hear_every_tool
from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.nodes import Node, StepDefinition
from culpable_adapters.langgraph.reads import ReadTrackingDict
from culpable_adapters.langgraph.tracking.context import GRAPH_PART, NO_WRITES, GraphContext
from culpable_adapters.langgraph.updates import (
    choice_in,
    destinations_of,
    has_send,
    update_and_goto,
)


class Attempt:
    """One attempt of a node, or one decision of a router.

    Code in a `with attempt:` block runs within its step, which fails if the block raises.
    """

    read: Any = None
    """The keys that it asked for. `None` is all of them."""
    returned: Any = None
    update: Any = None
    inner: tuple[GraphContext, ...] = ()
    """The graphs that ran within it."""
    is_lent = False
    """It has been given `lent` in place of `state`, and `read` is yet to be worked out."""
    ends_in_parent_command = False
    """It ended with a `Command` that a graph within it sent to its parent."""

    def __init__(
        self, context: GraphContext, definition: StepDefinition, step: OpenStep, state: Any
    ) -> None:
        self.context = context
        self.recording = context.recording
        self.definition = definition
        self.step = step
        self.state = self.lent = state
        if context.hears_every_tool:
            hear_every_tool(self.recording, step, context.node_specs.untaken_tools)

    def enter(self) -> None:
        """Have the code that runs in this context stand within its step."""
        self._outside = position.get()
        self.step.absorbs = self.definition.callee
        position.set(self.step.position_inside())

    __enter__ = enter

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if kind is not GeneratorExit:  # That comes in the garbage collector's context.
            position.set(self._outside)
        if error is not None:
            self.fail(error)

    def read_whole(self) -> None:
        """Count it as reading every key, since its own function does not run."""
        self.is_lent, self.lent = False, self.state

    def take_back(self, returned: Any) -> Any:
        """Note what it read, and return what it `returned` with the real state for the lent one."""
        lent, self.lent = self.lent, self.state
        if self.is_lent:
            self.is_lent = False
            try:
                self.read = self.definition.read_tracker.keys_read(lent)
            except Exception as error:
                self.recording.add_fault(GRAPH_PART, error)
        if type(lent) is ReadTrackingDict:
            lent.write_back(self.state)
            if returned is lent:
                return self.state
        return returned

    @guarded(GRAPH_PART)
    def close(self, returned: Any) -> None:
        """End the step of a node or a `@task`, whose caller then goes on after it."""
        self.step.position_after(self.context.here)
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
    def fail(self, error: BaseException) -> None:
        self.take_back(None)
        if isinstance(error, ParentCommand):
            self.ends_in_parent_command = True
            self.close(error.args[0])
            return
        self.step.position_after(self.context.here)
        if isinstance(error, GraphBubbleUp):
            self.step.stop("paused")
        else:
            if not self.definition.needs_state:  # It does now, to show who gave it a bad one.
                self.step.set_input(self.state)
            self.step.fail(error, self.context.channels or None)
        if self.step.record.ending == "paused":
            self.context.has_paused_task = True


class Task:
    """One of LangGraph's tasks: a node's attempts, each with the decisions of its routers."""

    is_call = False
    """It is the call of a `@task` function, and no node's."""
    after: tuple[int, ...] = ()
    sender: int | None = None
    """The step whose `Send` it is."""
    attempt: Attempt | None = None
    """The node's last attempt."""
    earlier: int | None = None
    """The step that did this task's work before the run was paused."""
    earlier_writes = NO_WRITES
    is_shimmed = False

    def __init__(self, context: GraphContext, raw: pregel.RawTask, node: Node) -> None:
        self.context = context
        self.recording = context.recording
        self.raw = raw
        self.input = raw.input
        self.node = node
        self.attempts: list[Attempt] = []

    def open(self, definition: StepDefinition, state: Any) -> Attempt:
        """Open the step of a new attempt, or of a router's decision."""
        context, recording, attempts = self.context, self.recording, self.attempts
        is_router = definition.is_router
        if self.attempt and not is_router and self.attempt.step.record.ending == "cancelled":
            # Only a timeout cancels an attempt and then starts another.
            self.attempt.step.set(ending="raised", error="NodeTimeoutError: it ran out of time")
        after = self.after
        if attempts and attempts[-1].step.index is not None:
            after = (attempts[-1].step.index,)
        # A replay matches steps by their input, and a monitor's `agents=` may check any step.
        needs_state = definition.needs_state or recording.replay or recording.overlay
        step = OpenStep(
            recording,
            definition.spec,
            state if needs_state else None,
            context.parent,
            kind="router" if is_router else None,
            traced=context.has_keys,
            wildcard=context.node_specs.wildcard,
            after=after,
            routes=definition.routes,
            enforces=() if is_router else GUARDS,
            plumbing=self._is_plumbing(definition),
        )
        attempt = Attempt(context, definition, step, state)
        attempts.append(attempt)
        if not is_router:
            self.attempt = attempt
        return attempt

    def _is_plumbing(self, definition: StepDefinition) -> bool:
        """Whether a node or a router is the framework's own part of an agent."""
        if self.context.parent:
            return definition.is_nested_plumbing
        return definition.is_plumbing

    def needs_guard(self, definition: StepDefinition) -> bool:
        """Whether the node's steps will have a guard, with all that `agents=` says of it."""
        spec, recording = definition.spec, self.recording
        wildcard = self.context.node_specs.wildcard
        if wildcard or recording.overlay:
            may_be_agent = self.is_call or not self._is_plumbing(definition)
            for overlay in filter(None, (wildcard, recording.overlay)):
                spec = overlay.over(spec, may_be_agent)
        if recording.guards and spec.acts:
            return True
        return spec.may_stop and recording.needs_guard(spec)

    def check_and_lend(self, attempt: Attempt) -> None:
        """Check `accepts`, and choose the state that the attempt is given."""
        attempt.lent = state = attempt.state
        if attempt.step.spec.accepts:
            attempt.step.check_input(state)
        if self.context.has_keys:
            attempt.lent, attempt.is_lent = attempt.definition.read_tracker.lend(state), True

    def position_inside(self) -> Position:
        """The position of code that runs within the node's last attempt."""
        if self.attempt:
            return self.attempt.step.position_inside()
        return self.context.here


class CallTask(Task):
    """The call of a `@task`. Its state is the function's `(args, kwargs)`.

    Like any function in a run, it follows what its caller waited for.
    """

    is_call = True

    def __init__(
        self, context: GraphContext, raw: pregel.RawTask, node: Node, here: Position
    ) -> None:
        super().__init__(context, raw, node)
        self._here = here

    def open(self, definition: StepDefinition, state: Any) -> Attempt:
        here = current()
        if here is not None and here.recording is self.recording and not self.attempt:
            self._here = here
        step = OpenStep(
            self.recording,
            definition.spec,
            definition.signature.input_of(*state),
            self._here.parent,
            self._here.enter(),
            wildcard=self.context.node_specs.wildcard,
            enforces=GUARDS,
        )
        if self.attempt and self.attempt.step.index is not None:
            step.set(after=(self.attempt.step.index,))
        self.attempt = Attempt(self.context, definition, step, state)
        return self.attempt

    def check_and_lend(self, attempt: Attempt) -> None:
        attempt.lent = attempt.state
        if attempt.step.spec.accepts:
            attempt.step.check_input(attempt.definition.signature.input_of(*attempt.state))
