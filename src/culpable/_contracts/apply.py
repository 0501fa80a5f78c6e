"""Holding a step to a contract, live or on a saved run, and naming who broke it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from culpable._contracts.breach import SAVED, Breach
from culpable._contracts.contract import Contract
from culpable._graph.origin import ASSUMED, Origin, Traced, origin_of
from culpable._model import Check, Json, Step, build
from culpable._model.errors import summary_of
from culpable._text import either, error_text

_UNSEEN = {
    "cut": "was cut from the record",
    "redacted": "was redacted",
    "cycle": "refers to itself",
    "iterator": "is an iterator, which is never consumed",
    "bytes": "is binary",
    "object": "has no JSON form",
    "converted": "fits only as the output of a validator, which a saved run cannot show it to be",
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
    """One passed or unanswered check, or one failed check for each producer at fault.

    Only a live run has the input `whole`.
    """
    fields = {"name": "accepts", "consumer": step.agent, "consumer_step": step.index}
    breaches = _examined(contract, step.input, whole, fields | {"step": step.index})
    if isinstance(breaches, Check):
        return [breaches]
    by_origin: dict[Origin, list[Breach]] = defaultdict(list)
    for breach in breaches:
        origin = origin_of(steps, run_input, step, breach.location, breach.missing, traced)
        by_origin[origin].append(breach)
    origins = sorted(by_origin, key=lambda origin: -1 if origin.step is None else origin.step)
    return [
        _failed(
            by_origin[origin],
            hide(step.input),
            fields | {"step": origin.step},
            "" if origin.observed else ASSUMED,
        )
        for origin in origins
    ]


def check_returns(
    contract: Contract, step: Step, whole: Live | None = None, hide: Hide = _as_it_is
) -> Check:
    fields = {"name": "returns", "step": step.index}
    breaches = _examined(contract, step.output, whole, fields)
    if isinstance(breaches, Check):
        return breaches
    return _failed(breaches, hide(step.output), fields, "")


def _examined(
    contract: Contract, shown: Json, whole: Live | None, fields: dict[str, Json]
) -> Check | list[Breach]:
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


def _failed(breaches: list[Breach], shown: Json, fields: dict[str, Json], note: str) -> Check:
    problems = tuple(breach.problem(shown) for breach in breaches)
    fields = fields | {"problems": problems, "category": "contract_violation"}
    return _check(fields, "fail", summary_of(problems) + note)


def _check(fields: dict[str, Json], status: str, reason: str) -> Check:
    return build(Check, fields | {"method": "contract", "status": status, "reason": reason})
