"""A step while it runs, and where the running code stands among a run's steps."""

import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from culpable._contracts.spec import Overlay, Spec
from culpable._model import Json, Step, build
from culpable._model.errors import HandoffViolation, RepeatedAction, RuleViolation, is_failure
from culpable._model.frameworks import goto_of, is_control_flow, is_refused_resume
from culpable._model.run import Ending, Kind
from culpable._model.sources import source_of_error
from culpable._model.text import error_text
from culpable._recording.callee import Callee
from culpable._recording.contracts import hold_input, hold_output
from culpable._recording.guard import GUARDS, Guard, refuse_unenforced
from culpable._recording.lanes import Lane, LaneEntry, lane_owner
from culpable._recording.recording import Call, Recording
from culpable._recording.shared_state import SELF, Method, changed_in
from culpable._recording.signature import SecretArgument
from culpable._runtime.plans import Plan, run_async, run_sync

_IMMUTABLE = frozenset((str, int, float, bool, bytes, type(None)))
_make = tuple.__new__  # Twice as fast as a named tuple's own constructor.


class Position(NamedTuple):
    """Where code stands in a run. The context carries it into tasks and threads."""

    recording: Recording
    parent: "OpenStep | None"
    lane: Lane | None = None
    previous: int | None = None
    """The step that last ended in this context."""
    find: "Callable[[], Position | None] | None" = None
    """Where the code really stands, from an adapter that cannot reset what it has set."""

    def enter(self) -> LaneEntry:
        """The place of work that starts here, now."""
        return LaneEntry(self.lane, self.previous)

    def after(self, entry: LaneEntry, last: Sequence[int]) -> "Position":
        """This position, once the work at `entry` has ended with the steps `last`."""
        if not last:
            return self
        entry.end(last[-1])
        if len(last) > 1:
            entry.lane.branch_into(last)
        return _make(Position, (self.recording, self.parent, entry.lane, last[-1], None))


position: ContextVar[Position | None] = ContextVar("culpable_position", default=None)


def current() -> Position | None:
    """The position, unless there is no run or it has ended."""
    here = position.get()
    if here is not None and here.find is not None:
        here = here.find()
    # What outlives a replay stays under its control, or a step with effects would really run.
    if here is None or (here.recording.over and not here.recording.replay):
        return None
    return here


def start_of(recording: Recording) -> Position:
    """The position of code that runs directly in a run."""
    return _make(Position, (recording, None, Lane(lane_owner()), None, None))


@contextmanager
def standing_at(here: Position | None) -> Iterator[None]:
    """Steps that start within this block start at `here`."""
    token = position.set(here)
    try:
        yield
    finally:
        position.reset(token)


def _enforce(plan: Plan[None]) -> None:
    """Carry out a guard's plan. What the developer's functions call in it is no step."""
    with standing_at(None):
        run_sync(plan)


async def _aenforce(plan: Plan[None]) -> None:
    outer = position.get()
    position.set(None)
    try:
        await run_async(plan)
    finally:
        position.set(outer)  # Not `reset`: the garbage collector may close it in another context.


class OpenStep:
    """A step that has started. Call `check_input`, and then `close`, `fail` or `stop`.

    A caller that enforces `requires` also calls `admit` before the step runs. On an event loop it
    awaits `aadmit` instead, sets `is_awaited`, and awaits `acheck_output` after `close`.

    Args:
        recording: The run that it belongs to.
        spec: What the developer said about it.
        input: What it received, which is copied at once.
        parent: The step within which it runs.
        entry: Its place among its siblings, from which it learns which steps it comes `after`.
        callee: The decorated function that is about to run. With it, the step watches for what
            that function changes in `input`. The decorator enforces every guard.
        kind: What it is, if its spec's role does not say.
        traced: Whether the adapter gives the edges into it, with `Recording.link`. Otherwise
            they are found by following the values.
        wildcard: The `"*"` of the adapter's own `agents=`.
        enforces: The keywords among `requires` and `retries` that the caller enforces. A spec with
            any other raises here, so that no guard is ever dropped in silence.
        fields: Any other fields of the `Step`.
    """

    __slots__ = (
        "_contents",
        "_entry",
        "_fields",
        "_given",
        "_method",
        "_started",
        "absorbs",
        "guard",
        "index",
        "instead",
        "is_awaited",
        "is_open",
        "parent",
        "record",
        "recording",
        "spec",
        "yielded",
    )

    def __init__(
        self,
        recording: Recording,
        spec: Spec,
        input: object,
        parent: "OpenStep | None",
        entry: LaneEntry | None = None,
        callee: Callee | None = None,
        *,
        kind: Kind | None = None,
        traced: bool = False,
        wildcard: Overlay | None = None,
        enforces: Container[str] = (),
        **fields: Any,
    ) -> None:
        if wildcard or recording.overlay:
            may_be_agent = kind in (None, "agent") and not fields.get("plumbing")
            for overlay in filter(None, (wildcard, recording.overlay)):
                spec = overlay.over(spec, may_be_agent, fields.get("owner"))
        may_stop = spec.may_stop
        if may_stop:
            refuse_unenforced(spec, enforces if callee is None else GUARDS)
        self.recording = recording
        self.spec = spec
        self.parent = parent
        self.is_open = True
        self.guard: Guard | None = None
        self.is_awaited = False
        self.absorbs: object = None
        """A decorated function whose next call within this step is this step, not a child."""
        self.instead: Call | None = None
        """What that function is to call in its own place, in a replay."""
        self.yielded: list[object] | None = None
        """A generator's items themselves, where `returns` must tell models from data."""
        self._entry = entry
        self._fields = fields
        """The `__dict__` of `record`, which is frozen for everyone else."""
        self._method: Method | None = None
        self._given = None
        """The input itself, while it is being watched for changes."""

        fields |= spec.identity
        if kind:
            fields["kind"] = kind
        if parent is not None:
            fields["parent"] = parent.index
        if entry is not None and entry.after and "after" not in fields:
            fields["after"] = entry.after
        if recording.secrets.keys and recording.secrets.hides_argument(spec.argument):
            fields["input"] = recording.snapshot(SecretArgument(input))
        elif callee is None or type(input) in _IMMUTABLE:
            fields["input"] = recording.snapshot(input)
        else:
            self._given = input
            fields["input"], self._contents = recording.snapshots.take_watched(input)
        self.record = build(Step, fields)
        """The step so far."""
        index, self._started = recording.add_step(self.record, spec)
        self.index: int | None = index
        """`None` for a step that the run has no room for. Its contracts are still checked."""

        if index is not None:
            if traced:
                recording.links.traced.add(index)
            elif callee is not None and self._given is not None:
                recording.shared_state.functions[index] = callee.plain
            if entry is not None and entry.perhaps_after is not None:
                recording.links.perhaps_after[index] = entry.perhaps_after
            if may_stop and recording.snapshots.lossy:
                recording.whole.keep(index, "input", input)
        if may_stop or recording.guards:
            self._add_guard()

    def _add_guard(self) -> None:
        recording, record = self.recording, self.record
        shared = recording.guards
        # A loop that has caught the last block must not go on to its model.
        if shared and record.kind == "model" and record.parent in shared.halted:
            self.stop("cancelled")
            raise shared.halted[record.parent]
        if recording.needs_guard(self.spec) or (shared and shared.tries and self.spec.acts):
            self.guard = Guard(self)

    def admit(self) -> None:
        """Raise a `RuleViolation`, and end the step, unless its guard lets it run."""
        if self.guard:
            try:
                _enforce(self.guard.admit())
            except BaseException as error:
                self.fail(error)
                raise

    async def aadmit(self) -> None:
        """Do as `admit` does, without blocking the event loop."""
        if self.guard and (self.spec.requires or self.spec.acts):
            try:
                await _aenforce(self.guard.admit())
            except BaseException as error:
                self.fail(error)
                raise

    async def acheck_output(self) -> None:
        """Run the checks that `close` has left, since the step `is_awaited`."""
        if self.guard and self.guard.has_checks_due:
            await _aenforce(self.guard.check_output())

    def refuse(self, violation: HandoffViolation) -> None:
        """End the step with a violation that is about to be raised. A repeat is no error."""
        error = None if isinstance(violation, RepeatedAction) else error_text(violation)
        self._end({"ending": "refused", "error": error})
        self.recording.crashes.note_raised(violation, self.index)

    def set(self, **fields: Any) -> None:
        """Set fields of the `Step`, such as `goto` or `tokens_in`, to values that are JSON."""
        if not self.recording.over:
            self._fields.update(fields)

    def set_input(self, value: object) -> None:
        """Replace the recorded input, as when a replay or a framework has changed the call."""
        if self.recording.secrets.hides_argument(self.spec.argument):
            value = SecretArgument(value)
        self.set(input=self.recording.snapshot(value))
        self._given = None

    @property
    def instance(self) -> object:
        """A method's `self`, while the step is open."""
        if self._method is None:
            return None
        return self._method.instance

    def watch_self(self, method: Method) -> None:
        """Record the plain data on a method's `self`, and at the end what has changed in it."""
        recording = self.recording
        number = recording.shared_state.note_method(self.record, method)
        if number:
            self.set(instance=number)
        if SELF not in self.spec.ignore and self.index is not None:
            try:
                state = recording.snapshot(method.data())
                if state:
                    self.set(state=state)
                self._method = method
            except Exception as error:  # Another thread may be adding attributes.
                recording.add_fault("the state on self", error)

    def check_input(self, value: object, by_parameter: bool = False) -> None:
        """Check `accepts` against the input, `value`. In strict mode a breach ends the step.

        `by_parameter` says that `value` maps a function's several parameters to their arguments.
        """
        contract = self.spec.accepts
        if contract is not None and not self.recording.options.only_guards:
            hold_input(self, contract, value, by_parameter)

    def steer(self, call: Call) -> Call:
        """What to call for this step: `call` itself, unless a replay wants something else."""
        replay = self.recording.replay
        if replay is None:
            return call
        return replay.steer(self, call)

    def position_inside(self) -> Position:
        """The position of code that runs within this step."""
        return _make(Position, (self.recording, self, Lane(lane_owner()), None, None))

    def position_after(self, here: Position) -> Position:
        """The position of the caller, who was at `here`, once this step has given its output."""
        entry, index = self._entry, self.index
        if entry is None or index is None:
            return here
        entry.end(index)
        return _make(Position, (here.recording, here.parent, entry.lane, index, None))

    def close(self, output: object, **fields: Any) -> None:
        """It returned `output`. Raises in strict mode if that breaks `returns` or a check."""
        recording, spec = self.recording, self.spec
        if not self.is_open or recording.over:
            return
        self._fields["output"] = recording.snapshot(output)
        if spec.checks and recording.snapshots.lossy:
            recording.whole.keep(self.record.index, "output", output)
        if self.parent is None:
            recording.last_output = output
        self._end(fields)
        if self.guard:
            self.guard.note_output(output)
        if spec.returns and (spec.retries or not recording.options.only_guards):
            hold_output(self, spec.returns, output, self.yielded)
        if recording.guards:
            self._guard_output(recording.guards.halted)

    def _guard_output(self, halted: Mapping[int, RuleViolation]) -> None:
        if self.record.plumbing and self.record.index in halted:
            raise halted[self.record.index]  # A tool node has turned it into a message.
        if self.guard and self.guard.has_checks_due and not self.is_awaited:
            _enforce(self.guard.check_output())

    def fail(self, error: BaseException, state_keys: Container[str] | None = None) -> None:
        """It raised. Cancellation, closing, exits and a framework's control flow are no error.

        `state_keys` are those that its input declares, if that is a graph's state.
        """
        if not self.is_open or self.recording.over:
            return
        if not is_failure(error):
            self.stop("cancelled")
            return
        if is_control_flow(error):
            self._leave_by(error)
            return
        if is_refused_resume(error):
            self.stop("paused")
            return
        source = self.recording.crashes.raiser_of(error, since=self.record.index)
        shown = self.recording.snapshot(error_text(error))
        fields = {"ending": "raised", "error": shown, "error_from": source}
        if source is None:
            fields["error_source"] = source_of_error(error)
        self._end(fields)
        self.recording.crashes.note_raised(error, self.index)
        if self._entry is not None:
            self._entry.note_failure()
        if source is None and self.index is not None:
            self.recording.crashes.note_crash(error, self.record, state_keys)

    def _leave_by(self, signal: BaseException) -> None:
        """It raised to send the run to another graph's node, or to pause it."""
        command = signal.args[0] if signal.args else None
        goto = None if command is None else goto_of(command)
        if command is not None and goto:
            self.set(goto=goto)
            self.stop("returned", self.recording.snapshot(command.update))
        else:
            self.stop("paused")

    def stop(self, ending: Ending, output: Json = None) -> None:
        """It was cancelled or paused, having given `output`, a snapshot, so far."""
        if self.is_open and not self.recording.over:
            self._end({"ending": ending, "output": output})

    def _end(self, fields: dict[str, Any]) -> None:
        self.is_open = False
        if fields:
            self._fields.update(fields)
        # Set last, since another thread takes a step with a time for one that has ended.
        self._fields["latency_ms"] = (time.perf_counter() - self._started) * 1000
        if self.guard:
            self.guard.note_end()
        if self.index is None:
            return
        if self._given is not None and self._is_input_unchanged():
            self._given = None
        if self._given is not None or self._method is not None:
            self._note_changes()
        recording = self.recording
        recording.links.ended.setdefault(self.index, len(recording.steps))

    def _is_input_unchanged(self) -> bool:
        """A quick test, which spares most steps a second snapshot of their input."""
        try:
            if self._contents is None:
                return bool(self._given == self._fields["input"])
            return self._contents.holds()
        except Exception:  # It now holds something that cannot be compared.
            return False

    def release_output(self) -> None:
        """Note that what it gives may reach other steps before it ends, as a stream's items do."""
        if self.index is not None:
            self.recording.links.ended[self.index] = len(self.recording.steps)

    def _note_changes(self) -> None:
        """Record what the step changed in place, in its input and on `self`."""
        recording, record = self.recording, self.record
        given, method = self._given, self._method
        self._given = self._method = None
        try:
            changed: dict[str, Json] = {}
            if given is not None:
                changed |= changed_in(record.input, recording.snapshot(given), self.spec.argument)
            if method is not None:
                changed |= changed_in(record.state or {}, recording.snapshot(method.data()), SELF)
            if changed:
                steps, ended = recording.steps, recording.links.ended
                changed = recording.shared_state.own_part(changed, record, steps, ended)
            if changed:
                self._fields["changed"] = changed
        except Exception as error:
            recording.add_gap(f"what a step changed was not recorded: {error_text(error)}")
