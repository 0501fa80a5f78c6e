"""A step while it runs."""

import asyncio
import functools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from culpable._contracts.apply import check_accepts, check_returns
from culpable._model import Check, Json, Step, build, evolve
from culpable._model.errors import HandoffViolation
from culpable._model.run import Ending
from culpable._recording.position import Lane, Position, lane_owner, position
from culpable._snapshot import unredacted
from culpable._spec import Spec
from culpable._text import error_text

if TYPE_CHECKING:
    from culpable._recording.recording import Call, Recording

_make = tuple.__new__  # Twice as fast as a named tuple's own constructor.


class OpenStep:
    """Call `check_input`, run the work `inside()`, then `close` or `fail`."""

    __slots__ = (
        "_fields",
        "_forked_from",
        "_lane",
        "_started",
        "absorbs",
        "index",
        "instead",
        "is_open",
        "parent",
        "record",
        "recording",
        "spec",
    )

    def __init__(
        self, recording: "Recording", spec: Spec, parent: "OpenStep | None", fields: dict[str, Any]
    ) -> None:
        self.recording = recording
        self.spec = spec
        self.parent = parent
        self.index: int | None = None
        """`None` for a step that the run has no room for. Its contracts are still checked."""
        self.record = build(Step, fields)
        """The step so far."""
        self.is_open = True
        self.absorbs: object = None
        """A decorated function whose next call within this step is this step, not a child."""
        self.instead: Call | None = None
        """What that function is to call in its own place, in a replay."""
        self._fields = fields
        self._lane: Lane | None = None
        self._forked_from: Lane | None = None
        self._started = time.perf_counter()

    def set(self, **fields: Any) -> None:
        """Set fields of the `Step`, such as `goto` or `tokens_in`, to values that are JSON."""
        if not self.recording.over:
            self._fields.update(fields)

    def take_input(self, value: object) -> None:
        self.set(input=self.recording.snapshots.take(value))

    def check_input(self, value: object) -> None:
        """Check `accepts` against the input, `value`. In strict mode a breach ends the step."""
        if contract := self.spec.accepts:
            run = self.recording
            check = functools.partial(
                check_accepts, contract, self.record, run.steps, run.input, traced=run.origins
            )
            self._hold(value, self.record.input, check)

    def follow(self, here: Position) -> None:
        """Come after whatever last ended in the caller's context."""
        lane, owner = here.lane, lane_owner()
        after: tuple[int, ...] = () if here.previous is None else (here.previous,)
        if lane is not None and lane.owner == owner:
            self._lane = lane
            if lane.forks:
                after = tuple(sorted(lane.join())) or after
        else:
            self._lane, self._forked_from = Lane(owner), lane
            if lane is not None and self.index is not None:
                lane.forks.append(self._lane)
                if lane.last_forked is not None:
                    self.recording.perhaps_after[self.index] = lane.last_forked
        if after:
            self._fields["after"] = after

    def position_inside(self) -> Position:
        """The position of code that runs within this step."""
        return _make(Position, (self.recording, self, Lane(lane_owner()), None, None))

    def position_after(self, here: Position) -> Position:
        """The position of the caller, who was at `here`, once this step has given its output."""
        if self._lane is None or self.index is None:
            return here
        self._lane.last = self.index
        if self._forked_from is not None:
            self._forked_from.last_forked = self.index
        return _make(Position, (here.recording, here.parent, self._lane, self.index, None))

    @contextmanager
    def inside(self) -> Iterator[None]:
        """Steps that start within this block are this step's children."""
        token = position.set(self.position_inside())
        try:
            yield
        finally:
            position.reset(token)

    def close(self, output: object, **fields: Any) -> None:
        """It returned `output`. Raises in strict mode if that breaks `returns`."""
        recording = self.recording
        if not self.is_open or recording.over:
            return
        self._fields["output"] = recording.snapshots.take(output)
        self._end(fields)
        if self.spec.checks and recording.snapshots.lossy and self.index is not None:
            recording.whole_steps[self.index]["output"] = unredacted(output)
        if recording.keeps_last_output and self.parent is None:
            recording.last_output = output
        if contract := self.spec.returns:
            self._hold(
                output, self.record.output, lambda v: [check_returns(contract, self.record, v)]
            )

    def fail(self, error: BaseException) -> None:
        """It raised. Cancellation, closing and exits are no error."""
        if not self.is_open or self.recording.over:
            return
        if not is_failure(error):
            self.stop("cancelled")
            return
        source = self.recording.raiser_of(error, since=self.record.index)
        self._end({"ending": "raised", "error": error_text(error), "error_from": source})
        self.recording.note_raised(error, self.index)

    def stop(self, ending: Ending, output: Json = None) -> None:
        """It was cancelled or paused, having given `output`, a snapshot, so far."""
        if self.is_open and not self.recording.over:
            self._end({"ending": ending, "output": output})

    def _end(self, fields: dict[str, Any]) -> None:
        self.is_open = False
        self._fields["latency_ms"] = (time.perf_counter() - self._started) * 1000
        if fields:
            self._fields.update(fields)
        if self.index is not None:
            self.recording.ended.setdefault(self.index, len(self.recording.steps))

    def _hold(self, value: object, shown: Json, check: Callable[[Json], list[Check]]) -> None:
        try:
            checks = check(unredacted(value) if self.recording.snapshots.lossy else shown)
        except Exception as error:
            self.recording.add_gap(
                f"a fault in culpable kept a contract unchecked: {error_text(error)}"
            )
        else:
            self._enforce(checks)

    def _enforce(self, checks: list[Check]) -> None:
        recording = self.recording
        if checks[0].status != "fail":
            if self.index is not None:
                recording.add(checks[0])
            return
        strict = recording.strict if self.spec.strict is None else self.spec.strict
        violations = []
        for check in map(recording.redacted, checks):
            producer = self._producer_in(check)
            violations.append(HandoffViolation(producer, check.consumer, check.problems))
            recording.announce(producer, check, strict)
            if self.index is not None:
                recording.add(check)
            elif check.consumer:
                recording.add(evolve(check, consumer_step=None))
        if strict:
            self._end({"ending": "refused", "error": error_text(violations[0])})
            recording.note_raised(violations[0], self.index)
            raise violations[0]

    def _producer_in(self, check: Check) -> str | None:
        if check.consumer is None:
            return self.spec.name
        return None if check.step is None else self.recording.steps[check.step].agent


def is_failure(error: BaseException) -> bool:
    return not isinstance(
        error, asyncio.CancelledError | GeneratorExit | KeyboardInterrupt | SystemExit
    )
