"""Running users' checks and outcome functions, on copies that they are free to change."""

import ast
import functools
import inspect
import marshal
import sys
import textwrap
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple, NoReturn

from culpable._model import Check, Json, Run, Step, build, evolve
from culpable._model.record import Local, copy_of, stored_fields
from culpable._model.text import error_text, shortened
from culpable._model.values.marks import marks_in
from culpable._runtime.plans import Batch, GivenUp, Overdue, Plan, awaited

_CONCURRENCY = 8
_LENT = ("input", "output", "steps", "state", "changed")


class CodeCheck(NamedTuple):
    """A user's function, and the step or run to call it with."""

    function: Callable[[Any], object]
    subject: Step | Run
    fields: dict[str, Json]
    """The fields of the `Check` that its result becomes."""


class _Loan(Local):
    """What a check's stand-in for a step or a run stands for."""

    __slots__ = ("original", "within")

    def __init__(self, original: Step | Run, within: Sequence[Step] = ()) -> None:
        self.original = original
        self.within = within


class _CopiedOnRead:
    """A stand-in's field, copied from the original when it is first read. Checks read little."""

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, lent: "_LentStep | _LentRun", _owner: type) -> Json:
        value = getattr(lent._loan.original, self._name)
        copy = tuple(map(lent_step, value)) if self._name == "steps" else _copied(value)
        return vars(lent).setdefault(self._name, copy)


@dataclass(frozen=True, init=False, repr=False, eq=False)
class _LentStep(Step):
    """The step that a check is given. It pickles as a plain `Step`."""

    _loan: _Loan = field(init=False, compare=False, repr=False)
    input = _CopiedOnRead()
    output = _CopiedOnRead()
    state = _CopiedOnRead()
    changed = _CopiedOnRead()

    @property
    def calls(self) -> tuple[Step, ...]:
        return tuple(lent_step(inner) for inner in self._loan.within if inner.kind == "tool")

    def __reduce__(self) -> tuple[Any, ...]:
        return build, (Step, {name: getattr(self, name) for name in stored_fields(self)})


@dataclass(frozen=True, init=False, repr=False, eq=False)
class _LentRun(Run):
    """The run that an outcome check is given. It pickles as a plain `Run`."""

    _loan: _Loan = field(init=False, compare=False, repr=False)
    input = _CopiedOnRead()
    output = _CopiedOnRead()
    steps = _CopiedOnRead()

    def __reduce__(self) -> tuple[Any, ...]:
        return build, (Run, {name: getattr(self, name) for name in stored_fields(self)})


def lent_step(step: Step, within: Sequence[Step] = ()) -> Step:
    """Return a step that a check is free to change. `within` are the steps inside it."""
    return build(_LentStep, _fields_on_loan(_Loan(step, within)))


def lent_run(run: Run) -> Run:
    """Return a run that an outcome check is free to change."""
    return build(_LentRun, _fields_on_loan(_Loan(run)))


def _fields_on_loan(loan: _Loan) -> dict[str, Any]:
    fields = dict(vars(loan.original), _loan=loan)
    for name in _LENT:
        fields.pop(name, None)
    return fields


def steps_within(lent: Step) -> Sequence[Step]:
    """Return the steps inside the one that a check was given. They are not copies."""
    if isinstance(lent, _LentStep):
        return lent._loan.within
    return ()


def original_of(lent: Step | Run) -> Step | Run:
    """Return the record that a check was given a copy of."""
    assert isinstance(lent, _LentStep | _LentRun)
    return lent._loan.original


def lent_fields(lent: Step | Run) -> dict[str, Any]:
    """Return the fields of data that a check has read."""
    return {name: value for name, value in vars(lent).items() if name in _LENT}


def _copied(value: Json) -> Json:
    if not isinstance(value, dict | list):
        return value
    try:
        return marshal.loads(marshal.dumps(value))  # Several times faster than a loop.
    except ValueError:
        return copy_of(value)


def name_of_check(function: object) -> str:
    """Return the name under which a user's check is reported."""
    if isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def run_checks(checks: Sequence[CodeCheck], seconds: float | None = None) -> Plan[list[Check]]:
    """Sync checks run here and now. Async ones are awaited together, for so many `seconds`."""
    results = []
    waiting = []
    for place, check in enumerate(checks):
        result = _called(check.function, check.subject)
        results.append(result)
        if result is not True and inspect.isawaitable(result):
            waiting.append(place)
    if waiting:
        calls = [functools.partial(awaited, results[place]) for place in waiting]
        deadline = None if seconds is None else time.monotonic() + seconds
        answers = yield Batch(calls, _CONCURRENCY, deadline)
        for place, answer in zip(waiting, answers, strict=True):
            if isinstance(answer, GivenUp | Overdue) and inspect.iscoroutine(results[place]):
                _discard(results[place])
            results[place] = answer
    return list(map(_check_from, results, checks))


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
    """Return the evidence in what a check returned or raised."""
    name = name_of_check(check.function)
    fields = {"name": name, "status": "pass"} | check.fields
    if result is not True:
        fields |= _fields_for(result, name)
    if sys.flags.optimize and fields["status"] == "pass" and _has_asserts(check.function):
        reason = f"python -O has removed the asserts from {name}: raise AssertionError instead"
        fields |= {"status": "error", "reason": reason}
    return build(Check, fields)


def _has_asserts(function: Any) -> bool:
    """Whether the source of a function, a method or a callable object has an `assert`."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _has_asserts(function.func)
    if not inspect.isroutine(function):
        function = type(function).__call__
    code = getattr(function, "__code__", None)
    return code is not None and _source_has_asserts(code, code.co_filename)


@functools.lru_cache(maxsize=1024)
def _source_has_asserts(code: CodeType, _file: str) -> bool:
    """The file is part of the cache's key, since code objects in two files can be equal."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
    except (OSError, SyntaxError):  # It has no file, or is a lambda in the midst of a statement.
        return False
    return any(isinstance(node, ast.Assert) for node in ast.walk(tree))


def _fields_for(result: object, name: str) -> dict[str, str]:
    """Return a check's status and its reason, for any result but `True`."""
    if type(result).__module__ == "numpy" and type(result).__name__ in ("bool", "bool_"):
        if result:
            return {"status": "pass"}
        result = False
    if result is False:
        return {"status": "fail", "category": name, "reason": f"{name} returned False"}
    if isinstance(result, AssertionError):
        reason = error_text(result).partition(": ")[2] or f"{name} failed"
        return {"status": "fail", "category": name, "reason": shortened(reason, 2000)}
    if isinstance(result, GivenUp | Overdue):
        return {"status": "skipped", "reason": str(result)}
    if isinstance(result, BaseException):
        return {"status": "error", "reason": f"{name} raised {shortened(error_text(result), 500)}"}
    got = "None (is a `return True` missing?)" if result is None else type(result).__name__
    return {"status": "error", "reason": f"{name} returned {got}, not True or False"}


_LOST = frozenset({"cut", "redacted"})
_REASON = "it read a value that was cut or redacted"
_USES = """getattribute eq ne lt le gt ge hash bool len iter contains getitem str repr format int
float index add radd sub rsub mul rmul truediv rtruediv"""


class _Tripwire:
    def __init__(self, touched: list[bool]) -> None:
        self.touched = touched


def _trip(wire: _Tripwire, *_: object) -> NoReturn:
    object.__getattribute__(wire, "touched").append(True)
    raise LookupError(_REASON)


for _use in _USES.split():
    setattr(_Tripwire, f"__{_use}__", _trip)


def spared(
    due: Sequence[CodeCheck], checks: list[Check], seconds: float | None
) -> Plan[list[Check]]:
    """`checks`, with each failure that came of a placeholder made a gap."""
    doubted = [
        at
        for at, (check, made) in enumerate(zip(due, checks, strict=True))
        if made.status in ("fail", "error") and _has_read_a_placeholder(check.subject)
    ]
    touched: dict[int, list[bool]] = {at: [] for at in doubted}
    wired = [due[at]._replace(subject=_wired(due[at].subject, touched[at])) for at in doubted]
    for at, again in zip(doubted, (yield from run_checks(wired, seconds)), strict=True):
        # Code in C, such as a regular expression, refuses a tripwire without touching it.
        if touched[at] or (again.status, again.reason) != (checks[at].status, checks[at].reason):
            checks[at] = evolve(checks[at], status="skipped", reason=_REASON, category=None)
    return checks


def _has_read_a_placeholder(lent: Step | Run) -> bool:
    fields = lent_fields(lent)
    steps = fields.pop("steps", ())
    return not _LOST.isdisjoint(marks_in(fields)) or any(map(_has_read_a_placeholder, steps))


def _wired(lent: Any, touched: list[bool]) -> Any:
    original = original_of(lent)
    fresh = {}
    for name, value in lent_fields(lent).items():
        if name == "steps":
            fresh[name] = tuple(_wired(step, touched) for step in value)
        else:
            fresh[name] = _with_tripwires(getattr(original, name), touched)
    return evolve(lent, **fresh)


def _with_tripwires(value: Json, touched: list[bool]) -> Any:
    if isinstance(value, dict):
        return {key: _with_tripwires(item, touched) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_tripwires(item, touched) for item in value]
    return value if _LOST.isdisjoint(marks_in(value)) else _Tripwire(touched)
