"""Whether a check that did not pass on a saved run only objected to a placeholder.

The check is called again, with a tripwire in the place of each text that holds one.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

from culpable._evidence.code_checks import CodeCheck, lent_fields, original_of, run_checks
from culpable._model import Check, Json, Run, Step, evolve
from culpable._model.values.marks import marks_in
from culpable._runtime.plans import Plan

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
