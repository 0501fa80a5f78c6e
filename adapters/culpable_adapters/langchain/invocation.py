"""One call of a runnable: a step, or plumbing that only puts its children in order."""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

from langchain_core.runnables.config import var_child_runnable_config

from culpable._adapt import (
    Lane,
    OpenStep,
    Position,
    is_control_flow,
    is_failure,
    lane_owner,
    position,
)
from culpable._adapt.specs import Callee, Spec
from culpable_adapters.langchain.caller import UNKNOWN
from culpable_adapters.langchain.refusals import ToolCall


class Invocation:
    """One call of a runnable, from its starting callback to its last.

    In a stream, a runnable starts before its input is known. Its step opens once that is.

    Args:
        owner: The handler that records it.
        run_id: LangChain's id of the call.
        here: Where its caller stands.
        spec: The spec of its step. With `None` it is no step, and only puts its children in order.
        container: The sequence, map or graph that runs it, unless the user's own code does.
        stage: Its place in `container`. Calls of one stage are parallel, and follow the one before.
    """

    def __init__(
        self,
        owner: object,
        run_id: UUID,
        here: Position,
        spec: Spec | None,
        container: "Invocation | None" = None,
        stage: object = None,
    ) -> None:
        self.owner = owner
        self.run_id = run_id
        self.parent_run_id: UUID | None = None
        self.here = here
        self.recording = here.recording
        self.spec = spec
        self.spec_on_failure: Spec | None = None
        """The spec of a prompt or a parser, which is a step only if it raises."""
        self.container = container
        self.stage = stage
        self.callee: Callee | None = None
        self.tool_call: ToolCall | None = None
        self.fields: dict[str, Any] = {}
        """The keyword arguments that its step will be opened with."""
        self.step: OpenStep | None = None
        self.is_open = True
        self.has_streamed = False
        self.is_parser = False
        self.is_watched = False
        """It is a graph that `watch` records, or runs within one."""
        self.arranges: str | None = None
        """How it runs its children, such as "Sequence" or "Graph", if LangChain decides that."""
        self.input: Any = UNKNOWN
        self.output: Any = UNKNOWN
        self.shares_input_with: list[Invocation] = []
        """The children that started before its input was known, and get the same one."""
        self.streams_to: Invocation | None = None
        """The next in a sequence, which started before this one's output was known."""
        self.before: list[Invocation] = []
        """The calls of the stage before its own."""
        self.entry = None if container else here.enter()
        self._latest_stage: object = UNKNOWN
        """The stage of the child that started last."""
        self._latest: list[Invocation] = []
        """The children of that stage."""
        self._earlier: list[Invocation] = []
        """The children of the stage before that."""
        self._joined: tuple[int, ...] = ()
        self._inside: Position | None = None
        self._caller_at: Position | None = None
        self._caller_waits = False
        if container and not container.is_watched:
            self.before = container._add_child(self)

    def _add_child(self, child: "Invocation") -> "list[Invocation]":
        """Note a call that it runs, and return the calls that this one comes after."""
        if child.stage is None or child.stage != self._latest_stage:
            self._earlier, self._latest = self._latest, []
            self._latest_stage = child.stage
        self._latest.append(child)
        return self._earlier

    def receive(self, input: Any) -> None:
        """Give it its input. In strict mode this raises if that breaks a contract."""
        if self.input is not UNKNOWN or not self.is_open:
            return
        self.input = input
        if self.step:
            self.step.set_input(input)
        if self.spec is not None:
            (self.step or self._open(input)).check_input(input)
        for child in self.shares_input_with:
            child.receive(input)

    def _open(self, input: Any) -> OpenStep:
        assert self.spec is not None
        after = self._after()
        if after:
            self.fields["after"] = after
        if self.tool_call:
            self.fields["enforces"] = ("requires",)
        self.step = step = OpenStep(
            self.recording, self.spec, input, self.here.parent, self.entry, **self.fields
        )
        step.absorbs = self.callee
        return step

    def _opened(self) -> OpenStep:
        """Return its step, which is opened with no input if that has not come yet."""
        return self.step or self._open(None)

    def _after(self) -> tuple[int, ...]:
        """Return the steps that it comes after."""
        if self.entry:
            return self.entry.after
        if self.before:
            return _last_of(self.before)
        if self.container and self.container.spec is None:
            return self.container._after()
        return ()

    def last(self) -> tuple[int, ...]:
        """Return the steps that whatever follows it comes after."""
        if self.spec is None:
            return self._last_within()
        if self.step is None and not self.is_open:
            return self._after()
        index = self._opened().index
        return () if index is None else (index,)

    def _last_within(self) -> tuple[int, ...]:
        """Return the last steps that ran within a call which is no step itself."""
        if self._latest:
            return _last_of(self._latest)
        lane = self._inside.lane if self._inside else None
        if lane is None:
            return self._after()
        joined = lane.join()
        if joined:  # A lane gives these only once.
            self._joined = tuple(sorted(joined))
        if self._joined:
            return self._joined
        if lane.last is not None:
            return (lane.last,)
        return self._after()

    def inside(self) -> Position:
        """Return the position of the code that it runs."""
        if self._inside is not None:
            return self._inside
        if self.spec is None:
            after = self._after()
            previous = after[-1] if after else None
            self._inside = Position(self.recording, self.here.parent, Lane(lane_owner()), previous)
        else:
            self._inside = self._opened().position_inside()
        return self._inside

    def requesting_step(self) -> OpenStep | None:
        """Return its step, if a request that is sent now is this model call's own."""
        if not self.is_open or self.has_streamed or self.recording.over:
            return None
        return self.step

    def lead_here(self, caller_at: Position | None, caller_waits: bool) -> None:
        """Have the code that it runs stand inside it.

        A callback cannot undo what it sets: the last one may run in another task, and a stream's
        context is its reader's too. So the position is worked out whenever it is asked for.
        """
        if self.is_watched:
            if self.container is None:
                return
            caller_waits = True  # The graph asks where it stands before any of its code runs.
        self._caller_at, self._caller_waits = caller_at, caller_waits
        position.set(Position(self.recording, self.here.parent, find=self._find))

    def _find(self) -> Position | None:
        if self.is_open and (self._caller_waits or running() == self.run_id):
            return self.inside()
        if self.container:
            return self.container._find()
        return self._caller_at

    def close(self, output: Any, **fields: Any) -> None:
        """End it with an output. In strict mode this raises if that breaks a contract."""
        if self.spec is not None:
            self._opened()
        self._end()
        if self.step:
            self.step.close(output, **fields)

    def pass_on(self, output: Any) -> None:
        """Give its output to the call that it has streamed to."""
        self.output = output
        if self.streams_to:
            self.streams_to.receive(output)

    def fail(self, error: BaseException, input: Any = None) -> None:
        """End it with an error. `input` is what a streamed call had been given by then."""
        raiser = self.recording.crashes.raiser_of(error)
        # In a stream an exception travels from the producer through each of its readers.
        is_from_upstream = self.input is UNKNOWN and raiser is not None
        if not self.step and is_failure(error) and not is_from_upstream:
            if raiser is None:
                self.spec = self.spec or self.spec_on_failure
            if self.spec:
                self._open(input if self.input is UNKNOWN else self.input)
        self._end()
        if self.step is None:
            return
        if is_from_upstream and not is_control_flow(error) and not self._contains(raiser):
            self.step.stop("cancelled")
        else:
            self.step.fail(error)

    def _contains(self, index: int | None) -> bool:
        """Whether the step with this index is its own, or one within that."""
        while self.step and index is not None and index != self.step.index:
            index = self.recording.steps[index].parent
        return index is not None

    def _end(self) -> None:
        """Move its caller's position past it."""
        if not self.is_open:
            return
        self.is_open = False
        if self.entry:
            beyond = self.here.after(self.entry, self.last())
            if self._caller_at is self.here:
                self._caller_at = beyond


def _last_of(invocations: Iterable[Invocation]) -> tuple[int, ...]:
    return tuple(sorted({index for each in invocations for index in each.last()}))


def running() -> UUID | None:
    """Return the id of the call whose code is running in this context."""
    config = var_child_runnable_config.get()
    return getattr(config and config.get("callbacks"), "parent_run_id", None)
