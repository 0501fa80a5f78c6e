"""Holding a saved step to a contract, where its trace can be read in more than one way."""

import re
from collections.abc import Callable

from culpable._contracts.contract import Contract
from culpable._model import Check, Json, Step, evolve
from culpable._values.parsing import as_dict, is_raw_call

_UNNAMED = "the trace does not name the arguments that were passed by position"


def on_best_reading(
    contract: Contract, step: Step, side: str, check: Callable[[Step], list[Check]]
) -> list[Check]:
    """The checks on a step's `input` or `output`. It fails only if no reading of it holds."""
    value, alternatives = getattr(step, side), as_dict(step.alternatives)
    if side == "input" and is_raw_call(value) and not {"args", "kwargs"} & _fields_of(contract):
        return _on_keywords(step, as_dict(value["kwargs"]), check)
    if side not in alternatives:
        return check(step)
    fields = _fields_of(contract)
    readings = [value, alternatives[side]]
    # A schema of fields passes whatever has none of them, which would prove nothing.
    readings = [each for each in readings if fields & as_dict(each).keys()] or readings
    readings.sort(key=lambda each: isinstance(each, dict) != bool(fields))
    found = [check(evolve(step, **{side: each})) for each in readings]
    return next((checks for checks in found if checks[0].status != "fail"), found[0])


def _on_keywords(step: Step, named: Json, check: Callable[[Step], list[Check]]) -> list[Check]:
    checks = check(evolve(step, input=named))
    proven = [
        each
        for each in checks
        if each.status == "fail"
        and all(re.split(r"[.\[]", problem.path)[0] in named for problem in each.problems)
    ]
    fields = {"step": step.index, "consumer": step.agent, "consumer_step": step.index}
    unknown = Check(name="accepts", status="skipped", method="contract", reason=_UNNAMED)
    return proven or [evolve(unknown, **fields)]


def _fields_of(contract: Contract) -> set[str]:
    try:
        schema = contract.schema()
        return {*schema.get("properties", ()), *schema.get("required", ())}
    except Exception:  # Not every type has a JSON Schema.
        return set()
