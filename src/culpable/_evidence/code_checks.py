"""Running users' checks and outcome functions, on copies that they are free to change."""

import functools
import inspect
import marshal
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from culpable._model import Check, Json, Run, Step, build
from culpable._model.record import copy_of
from culpable._model.text import error_text, shortened
from culpable._runtime.plans import Batch, GivenUp, Overdue, Plan, awaited

_CONCURRENCY = 8
_LENT = ("input", "output", "steps", "state", "changed")


class CodeCheck(NamedTuple):
    """A user's function, and the step or run to call it with."""

    function: Callable[[Any], object]
    subject: Step | Run
    fields: dict[str, Json]
    """The fields of the `Check` that its result becomes."""


class _Loan:
    """The base of the copies that checks are given. A copy reads its data from `_original`."""

    _original: Step | Run


class _Lent:
    """A field that is copied when it is first read, since most checks read little."""

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, record: _Loan, _owner: type) -> Json:
        value = getattr(record._original, self._name)
        value = tuple(map(lent_step, value)) if self._name == "steps" else _copied(value)
        return vars(record).setdefault(self._name, value)


class _LentStep(Step, _Loan):
    _within: Sequence[Step]
    input = _Lent()
    output = _Lent()
    state = _Lent()
    changed = _Lent()

    @property
    def calls(self) -> tuple[Step, ...]:
        return tuple(lent_step(each) for each in steps_within(self) if each.kind == "tool")

    def __reduce__(self) -> tuple[Any, ...]:
        lent = {name: getattr(self, name) for name in ("input", "output", "state", "changed")}
        return build, (Step, self.__getstate__() | lent)


class _LentRun(Run, _Loan):
    input = _Lent()
    output = _Lent()
    steps = _Lent()

    def __reduce__(self) -> tuple[Any, ...]:
        lent = {"input": self.input, "output": self.output, "steps": self.steps}
        return build, (Run, self.__getstate__() | lent)


def lent_step(step: Step, within: Sequence[Step] = ()) -> Step:
    return build(_LentStep, _unlent(step) | {"_within": within})


def steps_within(lent: Step) -> Sequence[Step]:
    """For our own checks: the steps inside the one that a check was given. Not copies."""
    if isinstance(lent, _LentStep):
        return lent._within
    return ()


def original_of(lent: Step | Run) -> Step | Run:
    """Return the record that a check was given a copy of."""
    assert isinstance(lent, _Loan)
    return lent._original


def lent_run(run: Run) -> Run:
    return build(_LentRun, _unlent(run))


def lent_fields(lent: Step | Run) -> dict[str, Any]:
    """The fields of data that a check has read."""
    return {name: value for name, value in vars(lent).items() if name in _LENT}


def _unlent(record: Step | Run) -> dict[str, Any]:
    fields = vars(record) | {"_original": record}
    for name in _LENT:
        fields.pop(name, None)
    return fields


def _copied(value: Json) -> Json:
    if not isinstance(value, dict | list):
        return value
    try:
        return marshal.loads(marshal.dumps(value))  # Several times faster than a loop.
    except ValueError:
        return copy_of(value)


def name_of_check(function: object) -> str:
    function = function.func if isinstance(function, functools.partial) else function
    return str(getattr(function, "__name__", type(function).__name__))


def run_checks(checks: Sequence[CodeCheck], seconds: float | None = None) -> Plan[list[Check]]:
    """Sync checks run here and now. Async ones are awaited together, for so many `seconds`."""
    results = [_called(check.function, check.subject) for check in checks]
    waiting = [
        at for at, each in enumerate(results) if each is not True and inspect.isawaitable(each)
    ]
    if waiting:
        calls = [functools.partial(awaited, results[at]) for at in waiting]
        batch = Batch(calls, _CONCURRENCY, None if seconds is None else time.monotonic() + seconds)
        for at, result in zip(waiting, (yield batch), strict=True):
            if isinstance(result, GivenUp | Overdue) and inspect.iscoroutine(results[at]):
                _discard(results[at])
            results[at] = result
    return [_check_from(result, check) for check, result in zip(checks, results, strict=True)]


def _called(function: Callable[[Any], object], subject: object) -> Any:
    try:
        return function(subject)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        return error


def _discard(coroutine: Any) -> None:
    if inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
        coroutine.close()


def _check_from(result: object, check: CodeCheck) -> Check:
    name = name_of_check(check.function)
    fields = {"name": name} | check.fields
    if type(result).__module__ == "numpy" and type(result).__name__ in ("bool", "bool_"):
        result = bool(result)
    if result is True:
        fields["status"] = "pass"
    elif result is False or isinstance(result, AssertionError):
        message = "" if result is False else error_text(result).partition(": ")[2]
        reason = message or (f"{name} returned False" if result is False else f"{name} failed")
        fields |= {"status": "fail", "category": name, "reason": shortened(reason, 2000)}
    elif isinstance(result, GivenUp | Overdue):
        fields |= {"status": "skipped", "reason": str(result)}
    elif isinstance(result, BaseException):
        fields |= {
            "status": "error",
            "reason": f"{name} raised {shortened(error_text(result), 500)}",
        }
    else:
        got = "None (is a `return True` missing?)" if result is None else type(result).__name__
        fields |= {"status": "error", "reason": f"{name} returned {got}, not True or False"}
    return build(Check, fields)
