"""One call of a runnable: a step, or plumbing that only puts its children in order."""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

from langchain_core.runnables.config import var_child_runnable_config

from culpable._adapt import Lane, OpenStep, Position, is_failure, lane_owner, position
from culpable._adapt.specs import Callee, Spec
from culpable._adapt.values import is_control_flow
from culpable_adapters.langchain.arguments import ToolCall
from culpable_adapters.langchain.caller import UNKNOWN


class Invocation:
    """In a stream, a runnable starts before its input is known. Its step opens once that is."""

    def __init__(
        self,
        owner: object,
        run_id: UUID,
        here: Position,
        spec: Spec | None,
        container: "Invocation | None" = None,
        stage: object = None,
    ) -> None:
        """Calls in one `stage` of a `container` are parallel, and follow the stage before."""
        self.owner = owner
        self.run_id = run_id
        self.parent_run_id: UUID | None = None
        self.here = here
        self.recording = here.recording
        self.spec = spec
        self.spec_on_failure: Spec | None = None
        """Of a prompt or a parser, which is a step only if it raises."""
        self.container = container
        self.stage = stage
        self.callee: Callee | None = None
        self.tool_call: ToolCall | None = None
        self.fields: dict[str, Any] = {}
        self.step: OpenStep | None = None
        self.is_open = True
        self.has_streamed = False
        self.is_parser = False
        self.is_watched = False
        """It is a graph that `watch` records, or runs within one."""
        self.arranges: str | None = None
        """How it runs its children, if LangChain and not the user's code decides that."""
        self.input: Any = UNKNOWN
        self.output: Any = UNKNOWN
        self.shares_input_with: list[Invocation] = []
        self.streams_to: Invocation | None = None
        self.before: list[Invocation] = []
        self.entry = None if container else here.enter()
        self._earlier: list[Invocation] = []
        self._latest: list[Invocation] = []
        self._joined: tuple[int, ...] = ()
        self._stage: object = UNKNOWN
        self._inside: Position | None = None
        self._caller_at: Position | None = None
        self._caller_waits = False
        if container and not container.is_watched:
            if stage is None or stage != container._stage:
                container._earlier, container._latest = container._latest, []
                container._stage = stage
            container._latest.append(self)
            self.before = container._earlier

    def receive(self, input: Any) -> None:
        """Its input is known. In strict mode this raises if that breaks a contract."""
        if self.input is not UNKNOWN or not self.is_open:
            return
        self.input = input
        if self.spec is not None:
            if self.step is None:
                step = self._open(input)
            else:
                (step := self.step).set_input(input)
            step.check_input(input)
        for child in self.shares_input_with:
            child.receive(input)

    def _open(self, input: Any) -> OpenStep:
        assert self.spec is not None
        if after := self._after():
            self.fields["after"] = after
        if self.tool_call:
            self.fields["enforces"] = ("requires",)
        self.step = step = OpenStep(
            self.recording, self.spec, input, self.here.parent, self.entry, **self.fields
        )
        step.absorbs = self.callee
        return step

    def _after(self) -> tuple[int, ...]:
        if self.entry:
            return self.entry.after
        if self.before:
            return _last_of(self.before)
        container = self.container
        return container._after() if container and container.spec is None else ()

    def last(self) -> tuple[int, ...]:
        """The steps that whatever comes next is after."""
        if self.spec is None:
            if self._latest:
                return _last_of(self._latest)
            lane = self._inside.lane if self._inside else None
            if lane and (joined := lane.join()):
                self._joined = tuple(sorted(joined))
            own = () if lane is None or lane.last is None else (lane.last,)
            return self._joined or own or self._after()
        if self.step is None and not self.is_open:
            return self._after()
        index = (self.step or self._open(None)).index
        return () if index is None else (index,)

    def inside(self) -> Position:
        """The position of the code that it runs."""
        if self._inside is None:
            if self.spec is None:
                previous = self._after()[-1:] or (None,)
                lane = Lane(lane_owner())
                self._inside = Position(self.recording, self.here.parent, lane, previous[0])
            else:
                self._inside = (self.step or self._open(None)).position_inside()
        return self._inside

    def requesting_step(self) -> OpenStep | None:
        """Its step, if a request sent now is this model call's own."""
        return (
            self.step if self.is_open and not (self.has_streamed or self.recording.over) else None
        )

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
        return self.container._find() if self.container else self._caller_at

    def close(self, output: Any, **fields: Any) -> None:
        """It returned. In strict mode this raises if that breaks its contract or its reader's."""
        if self.spec is not None and self.step is None:
            self._open(None)
        self._end()
        if self.step:
            self.step.close(output, **fields)

    def pass_on(self, output: Any) -> None:
        self.output = output
        if self.streams_to:
            self.streams_to.receive(output)

    def fail(self, error: BaseException, input: Any = None) -> None:
        # In a stream an exception travels from the producer through each of its readers.
        upstream = self.input is UNKNOWN and self.recording.crashes.raiser_of(error) is not None
        if not self.step and is_failure(error) and not upstream:
            if self.recording.crashes.raiser_of(error) is None:
                self.spec = self.spec or self.spec_on_failure
            if self.spec:
                self._open(input if self.input is UNKNOWN else self.input)
        self._end()
        if self.step is None:
            return
        if (
            not is_control_flow(error)
            and upstream
            and not self._holds(self.recording.crashes.raiser_of(error))
        ):
            self.step.stop("cancelled")
        else:
            self.step.fail(error)

    def refuse_arguments(self, error: BaseException | None) -> None:
        """It has failed, and it was a tool whose schema turned its arguments away."""
        if self.tool_call and self.step:
            self.tool_call.refuse(self.step, error)

    def _holds(self, index: int | None) -> bool:
        while self.step and index is not None and index != self.step.index:
            index = self.recording.steps[index].parent
        return index is not None

    def _end(self) -> None:
        if self.is_open:
            self.is_open = False
            if self.entry:
                beyond = self.here.after(self.entry, self.last())
                if self._caller_at is self.here:
                    self._caller_at = beyond


def _last_of(invocations: Iterable[Invocation]) -> tuple[int, ...]:
    return tuple(sorted({index for each in invocations for index in each.last()}))


def running() -> UUID | None:
    """The runnable whose code this is."""
    config = var_child_runnable_config.get()
    return getattr(config and config.get("callbacks"), "parent_run_id", None)
