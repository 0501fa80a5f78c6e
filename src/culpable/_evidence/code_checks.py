"""Running users' checks and outcome functions, on copies that they are free to change."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from culpable._judging.plan import Calls, GivenUp, Plan
from culpable._model import Check, Json, Run, Step, build, evolve
from culpable._model.record import copy_of
from culpable._model.text import error_text, shortened

_CONCURRENCY = 8


class CodeCheck(NamedTuple):
    function: Callable[[Any], object]
    subject: Step | Run
    fields: dict[str, Json]
    """Of the `Check` to be made."""


class _Lent:
    """A field that is copied when it is first read, since most checks read little."""

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, step: Step, _owner: type) -> Json:
        fields = vars(step)
        return fields.setdefault(self._name, copy_of(getattr(fields["_original"], self._name)))


class _LentStep(Step):
    input = _Lent()
    output = _Lent()

    @property
    def calls(self) -> tuple[Step, ...]:
        return tuple(map(lent_step, vars(self)["_calls"]))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"input": self.input, "output": self.output}


def lent_step(step: Step, calls: Sequence[Step] = ()) -> Step:
    fields = vars(step) | {"_original": step, "_calls": calls}
    fields.pop("input", None)
    fields.pop("output", None)
    return build(_LentStep, fields)


def lent_run(run: Run) -> Run:
    steps = tuple(map(lent_step, run.steps))
    return evolve(run, input=copy_of(run.input), output=copy_of(run.output), steps=steps)


def name_of_check(function: object) -> str:
    function = function.func if isinstance(function, functools.partial) else function
    return str(getattr(function, "__name__", type(function).__name__))


def run_checks(checks: Sequence[CodeCheck]) -> Plan[list[Check]]:
    """Sync checks run here and now. Async ones are awaited together."""
    results = [_called(check.function, check.subject) for check in checks]
    waiting = [
        at for at, each in enumerate(results) if each is not True and inspect.isawaitable(each)
    ]
    if waiting:
        calls = [functools.partial(_awaited, results[at]) for at in waiting]
        for at, result in zip(waiting, (yield Calls(calls, _CONCURRENCY)), strict=True):
            if isinstance(result, GivenUp) and inspect.iscoroutine(results[at]):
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


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result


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
    elif isinstance(result, GivenUp):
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
