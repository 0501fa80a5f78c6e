"""Who raised each exception in a run, and who wrote the value that it tripped over."""

import sys
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

from culpable._model import Check, Json, Problem, Step
from culpable._model.bytecode import is_own_module
from culpable._model.errors import is_failure
from culpable._model.graph.crash import Operand, multiplied_text, operands_of, trip_in
from culpable._model.graph.origin import Origin, origin_of
from culpable._model.sources import source_of_error
from culpable._model.text import error_text, kind_of_error
from culpable._model.values.paths import value_at

_MOST_CRASHES = 50
_OUTPUTS_SEARCHED = 20


class Crash(NamedTuple):
    """An exception, with the variables of the expression that raised it."""

    error: BaseException
    step: Step | None
    """The step that raised it, or `None` for the code between the steps."""
    operands: list[Operand]
    state_keys: Container[str] | None


class _Raised(NamedTuple):
    error: BaseException
    """It is kept, so that no later exception can have its id."""
    raiser: int
    steps_started: int


class Crashes:
    """The exceptions of one run that is under way."""

    __slots__ = ("_crashes", "_raised", "_snapshot", "_steps", "faults")

    def __init__(self, steps: Sequence[Step], snapshot: Callable[[object], Json]) -> None:
        self._steps = steps
        self._snapshot = snapshot
        self._raised: dict[int, _Raised] = {}
        self._crashes: list[Crash] = []
        self.faults: list[str] = []
        """The gap for each crash that a fault of ours kept from being traced."""

    def note_raised(self, error: BaseException, index: int | None) -> None:
        """Note that the step at `index` ended with `error`, its own or one that it passed on."""
        if index is None:
            return
        raiser = self._steps[index].error_from
        if raiser is None:
            raiser = index
        self._raised[id(error)] = _Raised(error, raiser, len(self._steps))

    def raiser_of(self, error: BaseException, since: int = -1) -> int | None:
        """The step that first raised `error`, or what it wraps, after step `since` began."""
        waiting, seen = [error], set()
        while waiting:
            each = waiting.pop(0)
            if id(each) in seen:
                continue
            seen.add(id(each))
            # One exception object can be raised again and again, so the time matters.
            raised = self._raised.get(id(each))
            if raised and raised.steps_started > since:
                return raised.raiser
            if isinstance(each, BaseExceptionGroup):
                waiting += each.exceptions
            if each.__cause__:
                waiting.append(each.__cause__)
        return None

    def note_crash(
        self, error: BaseException, step: Step | None, state_keys: Container[str] | None = None
    ) -> None:
        """Keep the failing expression's values, to see at the end whether a step wrote them."""
        if len(self._crashes) >= _MOST_CRASHES:
            return
        try:
            operands = operands_of(error, self._snapshot)
        except Exception as fault:  # The application's own exception is on its way out.
            self._note_fault(fault)
            return
        if operands:
            self._crashes.append(Crash(error, step, operands, state_keys))

    def ending_by(self, error: BaseException) -> dict[str, Any]:
        """Return the fields of a run that this exception ended."""
        if not is_failure(error):
            return {"ending": "cancelled"}
        raiser = self.raiser_of(error)
        source = None
        if raiser is None:
            self.note_crash(error, None)
            source = source_of_error(error)
        shown = self._snapshot(error_text(error))
        return {"ending": "raised", "error": shown, "error_from": raiser, "error_source": source}

    def finish(self, run_input: Json, died_in: int | None) -> list[Check]:
        """The checks that the exceptions give, which are then let go of.

        Args:
            run_input: All that came from outside the run.
            died_in: The step whose exception ended the run, if one did.
        """
        checks: list[Check] = []
        if self._raised:
            try:
                checks += self._caught_by_name(died_in)
            except Exception as fault:
                self._note_fault(fault)
            self._raised.clear()
        while self._crashes:
            try:
                check = _crash_check(self._crashes.pop(0), self._steps, run_input)
            except Exception as fault:
                self._note_fault(fault)
                continue
            if check:
                checks.append(check)
        return checks

    def _caught_by_name(self, died_in: int | None) -> Iterator[Check]:
        """A sign for each step whose exception the application expected, and dealt with."""
        # An exception that wraps another takes the place of its cause.
        last_errors = {each.raiser: each.error for each in self._raised.values()}
        for raiser, error in last_errors.items():
            if raiser != died_in and _was_caught_by_name(error):
                text = self._steps[raiser].error or ""
                yield Check(
                    name="caught_error",
                    category=kind_of_error(text),
                    status="fail",
                    method="sign",
                    step=raiser,
                    reason=text,
                )

    def _note_fault(self, fault: Exception) -> None:
        self.faults.append(f"a crash was not traced to its value: {error_text(fault)}")


def _was_caught_by_name(error: BaseException) -> bool:
    """Whether the function that caught an exception names its class, and that is the application's.

    Ask once the exception has been dealt with: its traceback then begins where it was caught.
    """
    if error.__traceback__ is None:
        return False
    catcher = error.__traceback__.tb_frame
    code = catcher.f_code
    names = {*code.co_names, *code.co_freevars, *code.co_cellvars}
    home = str(catcher.f_globals.get("__name__"))
    return any(kind.__name__ in names and _is_own(kind, home) for kind in type(error).__mro__)


def _is_own(kind: type, home: str) -> bool:
    """Whether a class is from the same package as the module `home`, or from no installed one."""
    module = str(kind.__module__)
    if not is_own_module(module):
        return False
    if module.partition(".")[0] == home.partition(".")[0]:
        return True
    file = str(getattr(sys.modules.get(module), "__file__", ""))
    return "site-packages" not in file and "dist-packages" not in file


def _crash_check(crash: Crash, steps: Sequence[Step], run_input: Json) -> Check | None:
    """A value from the run's input makes no check: whoever takes raw input must be ready for it."""
    error, step, operands, state_keys = crash
    trip = trip_in(step.input, error, operands, state_keys) if step else None
    if step is None or trip is None:
        return _check_on_a_callee(crash, steps)
    origin = origin_of(steps, run_input, step, trip.location, trip.problem.missing)
    if origin.step is None:
        return None
    if not trip.problem.missing:
        writer = steps[origin.step]
        earlier = multiplied_text(writer.input, value_at(step.input, trip.location))
        if earlier:
            source = origin_of(steps, run_input, writer, earlier.location, missing=False)
            if source.step is not None and source.observed:
                return _check(source, writer, earlier.problem, "; it was multiplied as text")
    return _check(origin, step, trip.problem, origin.note)


def _check_on_a_callee(crash: Crash, steps: Sequence[Step]) -> Check | None:
    """The check on a step that the crashing code called, if it tripped over that step's output."""
    caller = None if crash.step is None else crash.step.index
    called = [step for step in steps[caller or 0 :] if step.parent == caller]
    for step in reversed(called[-_OUTPUTS_SEARCHED:]):
        has_returned = step.ending == "returned" and step.latency_ms is not None
        if not has_returned or step.kind == "model":
            continue
        trip = trip_in(step.output, crash.error, crash.operands, None)
        if trip:
            return _check(Origin(step.index), crash.step, trip.problem, "")
    return None


def _check(writer: Origin, reader: Step | None, problem: Problem, note: str) -> Check:
    return Check(
        name="unusable_value",
        category="unusable_value",
        method="error",
        status="fail",
        step=writer.step,
        assumed=not writer.observed,
        consumer=reader.agent if reader else None,
        consumer_step=reader.index if reader else None,
        problems=(problem,),
        reason=f"{problem}{note}",
    )
