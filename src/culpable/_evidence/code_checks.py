"""Runs users' checks and outcome functions, on copies that they are free to change."""

import ast
import copy
import functools
import inspect
import marshal
import sys
import textwrap
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, NamedTuple, NoReturn

from culpable._model import Check, Json, Run, Step, build, evolve
from culpable._model.graph.order import ancestors
from culpable._model.record import copy_of
from culpable._model.text import error_text, shortened
from culpable._model.values.marks import marks_in
from culpable._runtime.plans import Batch, GivenUp, Overdue, Plan, awaited

_CONCURRENCY = 8
_LENT_OF_A_STEP = ("input", "output", "state", "changed")
_LENT_OF_A_RUN = ("input", "output", "metadata", "context", "steps")
_LENT_RECORDS = ("checks", "signals")
"""The fields of a run whose records can hold JSON data. They get no tripwires."""
_LOST = frozenset({"cut", "redacted"})
_READ_A_PLACEHOLDER = "it read a value that was cut or redacted"
_HIDDEN = "it did not pass, for a reason that lies in a value that was cut or redacted"
_SPECIAL_METHODS = """getattribute eq ne lt le gt ge hash bool len iter contains getitem str repr
format int float index add radd sub rsub mul rmul truediv rtruediv"""


class CodeCheck(NamedTuple):
    """A user's function, and the step or run to call it with."""

    function: Callable[[Any], object]
    subject: Step | Run
    fields: dict[str, Json]
    """The fields of the `Check` that its result becomes."""


class _CopiedOnRead:
    """A stand-in's field, copied from the original when it is first read. Checks read little."""

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, lent: "_LentStep | _LentRun", _owner: type) -> Json:
        value = getattr(lent._original, self._name)
        if self._name == "steps":
            value = tuple(map(lent_step, value))
        elif self._name in _LENT_RECORDS:
            value = copy.deepcopy(value)
        else:
            value = _copied(value)
        return vars(lent).setdefault(self._name, value)


# The stand-ins add no dataclass field, so `dataclasses.asdict` gives what it gives for a record.
class _LentStep(Step):
    """The step that a check is given. It pickles as a plain `Step`."""

    _original: Step
    _within: Sequence[Step] = ()
    """The steps inside it. A step that a check makes with `dataclasses.replace` has none."""
    input = _CopiedOnRead()
    output = _CopiedOnRead()
    state = _CopiedOnRead()
    changed = _CopiedOnRead()

    @property
    def calls(self) -> tuple[Step, ...]:
        return tuple(lent_step(inner) for inner in self._within if inner.kind == "tool")

    def __reduce__(self) -> tuple[Any, ...]:
        return build, (Step, {name: getattr(self, name) for name in self._stored_fields()})


class _LentRun(Run):
    """The run that an outcome check is given. It pickles as a plain `Run`."""

    _original: Run
    input = _CopiedOnRead()
    output = _CopiedOnRead()
    metadata = _CopiedOnRead()
    context = _CopiedOnRead()
    steps = _CopiedOnRead()
    checks = _CopiedOnRead()
    signals = _CopiedOnRead()

    def __reduce__(self) -> tuple[Any, ...]:
        return build, (Run, {name: getattr(self, name) for name in self._stored_fields()})


def lent_step(step: Step, within: Sequence[Step] = ()) -> Step:
    """Return a step that a check is free to change. `within` are the steps inside it."""
    fields = dict(vars(step), _original=step, _within=within)
    for name in _LENT_OF_A_STEP:
        fields.pop(name, None)
    return build(_LentStep, fields)


def lent_run(run: Run) -> Run:
    """Return a run that an outcome check is free to change."""
    fields = dict(vars(run), _original=run)
    for name in (*_LENT_OF_A_RUN, *_LENT_RECORDS):
        fields.pop(name, None)
    return build(_LentRun, fields)


def steps_within(lent: Step) -> Sequence[Step]:
    """Return the steps inside the one that a check was given. They are not copies."""
    if isinstance(lent, _LentStep):
        return lent._within
    return ()


def steps_inside(run: Run) -> dict[int, list[Step]]:
    """Return the steps, at any depth, that each step called and saw the end of."""
    inside = defaultdict(list)
    for step in run.steps:
        if step.parent is None:
            continue
        for outer in ancestors(run, step.index):
            if not _outlives(step, outer):
                inside[outer.index].append(step)
    return inside


def _outlives(inner: Step, outer: Step) -> bool:
    if inner.started_at is None or outer.started_at is None or outer.latency_ms is None:
        return False
    late_ms = (inner.started_at - outer.started_at) * 1000 + (inner.latency_ms or 0)
    return late_ms > outer.latency_ms + 1  # Exports round their times to milliseconds.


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
    """Run sync checks here and now, and await async ones together, for so many `seconds`."""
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


def run_on_whole_values(
    whole: Sequence[CodeCheck], recorded: Sequence[CodeCheck], seconds: float | None
) -> Plan[list[Check]]:
    """Run checks on a live run's real values, and return results that quote no secret.

    A check that does not pass is run again on the record, to get a reason that is safe to log.

    Args:
        whole: The checks, on values with nothing cut or redacted.
        recorded: The same checks, on the values as they are recorded.
        seconds: How long async checks may take.
    """
    checks = yield from run_checks(whole, seconds)
    failed = _places_of_failures(checks)
    second_looks = yield from run_checks([recorded[place] for place in failed], seconds)
    for place, again in zip(failed, second_looks, strict=True):
        if again.status == checks[place].status:
            checks[place] = again
        else:
            checks[place] = evolve(checks[place], reason=_HIDDEN)
    return checks


def run_on_recorded_values(due: Sequence[CodeCheck], seconds: float | None) -> Plan[list[Check]]:
    """Run checks on a record. A failure that only came of a placeholder becomes a gap.

    To tell, the check is run again with a tripwire in the place of each text that holds one.
    """
    checks = yield from run_checks(due, seconds)
    uses: dict[int, list[bool]] = {}
    wired = []
    for place in _places_of_failures(checks):
        subject = due[place].subject
        if _has_read_a_placeholder(subject):
            uses[place] = []
            wired.append(due[place]._replace(subject=_wired(subject, uses[place])))
    if not wired:
        return checks
    second_looks = yield from run_checks(wired, seconds)
    for place, again in zip(uses, second_looks, strict=True):
        first = checks[place]
        # Code in C, such as a regular expression, refuses a tripwire without touching it.
        if uses[place] or (again.status, again.reason) != (first.status, first.reason):
            checks[place] = evolve(
                first, status="skipped", reason=_READ_A_PLACEHOLDER, category=None
            )
    return checks


def _places_of_failures(checks: Sequence[Check]) -> list[int]:
    return [place for place, check in enumerate(checks) if check.status in ("fail", "error")]


class _Tripwire:
    """Stands in for a placeholder. Any use of it raises, and is noted in `uses`."""

    def __init__(self, uses: list[bool]) -> None:
        self.uses = uses


def _trip(tripwire: _Tripwire, *_: object) -> NoReturn:
    object.__getattribute__(tripwire, "uses").append(True)
    raise LookupError(_READ_A_PLACEHOLDER)


for _method in _SPECIAL_METHODS.split():
    setattr(_Tripwire, f"__{_method}__", _trip)


def _fields_read(lent: Step | Run) -> dict[str, Any]:
    names = _LENT_OF_A_RUN if isinstance(lent, Run) else _LENT_OF_A_STEP
    return {name: value for name, value in vars(lent).items() if name in names}


def _has_read_a_placeholder(lent: Step | Run) -> bool:
    fields = _fields_read(lent)
    steps = fields.pop("steps", ())
    return not _LOST.isdisjoint(marks_in(fields)) or any(map(_has_read_a_placeholder, steps))


def _wired(lent: Any, uses: list[bool]) -> Any:
    """Return a stand-in with fresh copies of the fields that were read, and tripwires in them."""
    fresh = {}
    for name, value in _fields_read(lent).items():
        if name == "steps":
            fresh[name] = tuple(_wired(step, uses) for step in value)
        else:
            fresh[name] = _with_tripwires(getattr(lent._original, name), uses)
    return evolve(lent, **fresh)


def _with_tripwires(value: Json, uses: list[bool]) -> Any:
    if isinstance(value, dict):
        return {key: _with_tripwires(item, uses) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_tripwires(item, uses) for item in value]
    return value if _LOST.isdisjoint(marks_in(value)) else _Tripwire(uses)
