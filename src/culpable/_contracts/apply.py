"""Holding a step to a contract, live or on a saved run, and naming who broke it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from culpable._contracts import Contract
from culpable._contracts.breach import CONVERTED, SAVED, Breach
from culpable._model import Check, Json, Step, build
from culpable._model.errors import summary_of
from culpable._model.graph.origin import Origin, Traced, origin_of
from culpable._model.text import either, error_text

_UNSEEN = {
    "cut": "was cut from the record",
    "redacted": "was redacted",
    "cycle": "refers to itself",
    "iterator": "is an iterator, which is never consumed",
    "bytes": "is binary",
    "object": "has no JSON form",
    CONVERTED: "does not fit the contract, but may be the output of a validator",
}


Hide: TypeAlias = Callable[[Json], Json]
"""Redacts a value before a breach quotes it, and perhaps shortens it."""


def _as_it_is(value: Json) -> Json:
    return value


class Live(NamedTuple):
    """A value at its handoff."""

    data: Json
    """Its snapshot, with nothing cut or redacted."""
    value: object


def check_accepts(
    contract: Contract,
    step: Step,
    steps: Sequence[Step],
    run_input: Json,
    whole: Live | None = None,
    traced: Traced | None = None,
    hide: Hide = _as_it_is,
) -> list[Check]:
    """Holds a step's input to `accepts`.

    Args:
        contract: The contract.
        step: The step that is about to run, or that ran.
        steps: The run's steps so far, among which the producer is looked for.
        run_input: The run's own input, where a bad field may come from too.
        whole: The input as it was passed, which only a live run has.
        traced: The producers that an adapter saw for itself.
        hide: Redacts the value before a reason quotes it.

    Returns:
        One passed or unanswered check, or one failed check for each producer at fault.
    """
    fields = _fields("accepts", contract, step)
    fields |= {"consumer": step.agent, "consumer_step": step.index}
    breaches = _examined(contract, step.input, whole, fields)
    if isinstance(breaches, Check):
        return [breaches]
    by_origin: dict[Origin, list[Breach]] = defaultdict(list)
    for breach in breaches:
        origin = origin_of(steps, run_input, step, breach.location, breach.missing, traced)
        by_origin[origin].append(breach)
    checks = []
    for origin in sorted(by_origin, key=lambda origin: -1 if origin.step is None else origin.step):
        blamed = fields | {"step": origin.step, "assumed": not origin.observed}
        checks.append(_failed(by_origin[origin], hide(step.input), blamed, origin.note))
    return checks


def check_returns(
    contract: Contract, step: Step, whole: Live | None = None, hide: Hide = _as_it_is
) -> Check:
    """Holds a step's output to `returns`. The arguments are those of `check_accepts`."""
    fields = _fields("returns", contract, step)
    breaches = _examined(contract, step.output, whole, fields)
    if isinstance(breaches, Check):
        return breaches
    return _failed(breaches, hide(step.output), fields)


def _fields(name: str, contract: Contract, step: Step) -> dict[str, Json]:
    return {"name": name, "step": step.index, "implied": contract.implied}


def _examined(
    contract: Contract, shown: Json, whole: Live | None, fields: dict[str, Json]
) -> Check | list[Breach]:
    """Returns the breaches, or if there are none the check that says so."""
    try:
        breaches, unseen = contract.examine(*(whole or (shown, SAVED)))
    except Exception as error:
        return _check(fields, "error", f"the contract itself raised {error_text(error)}")
    if breaches:
        return breaches
    if unseen:
        why = either(_UNSEEN.get(kind, kind) for kind in sorted(unseen))
        return _check(fields, "skipped", f"part of the value {why}")
    return _check(fields, "pass", "")


def _failed(breaches: list[Breach], shown: Json, fields: dict[str, Json], note: str = "") -> Check:
    problems = tuple(breach.problem(shown) for breach in breaches)
    fields = fields | {"problems": problems, "category": "contract_violation"}
    return _check(fields, "fail", summary_of(problems) + note)


def _check(fields: dict[str, Json], status: str, reason: str) -> Check:
    return build(Check, fields | {"method": "contract", "status": status, "reason": reason})
