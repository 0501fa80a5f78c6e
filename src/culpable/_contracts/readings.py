"""Holding a saved step to a contract, where its trace can be read in more than one way."""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

from culpable._contracts import Contract
from culpable._model import Check, Json, Step, evolve
from culpable._model.errors import summary_of
from culpable._model.values.parsing import as_dict, is_raw_call, untyped_readings

_Examine: TypeAlias = Callable[[Step], list[Check]]

_UNNAMED = "the trace does not name the arguments that were passed by position"
_KEYWORDS: dict[type | tuple[type, ...], set[str]] = {
    (int, float): {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    str: {"minLength", "maxLength", "pattern"},
    list: {"items", "minItems", "maxItems"},
}


def on_input(contract: Contract, step: Step, examine: _Examine) -> list[Check]:
    """Returns the checks on a step's input, which fails only if no reading of it holds."""
    given, name = step.input, step.argument
    if is_raw_call(given) and not {"args", "kwargs"} & _fields_in(_schema_of(contract)):
        return _on_keywords(step, as_dict(given["kwargs"]), examine)
    if name is None:
        return examine(step)
    # A tracer may or may not have put a lone argument under its name.
    is_under_its_name = isinstance(given, dict) and given.keys() == {name}
    other = given[name] if is_under_its_name else {name: given}
    readings = _worth_trying([given, other], _schema_of(contract))
    return _best([examine(evolve(step, input=each)) for each in readings])


def on_output(contract: Contract, step: Step, examine: Callable[[Step], Check]) -> list[Check]:
    """Returns the check on a step's output, which fails only if no reading of it holds."""
    if not step.untyped:
        return [examine(step)]
    readings = untyped_readings(step.output, step.kind == "tool")
    readings = _worth_trying(readings, _schema_of(contract))
    return _best([[examine(evolve(step, output=each))] for each in readings])


def _best(found: list[list[Check]]) -> list[Check]:
    return next((checks for checks in found if checks[0].status != "fail"), found[0])


def _worth_trying(readings: list[Json], schema: dict[str, Any]) -> list[Json]:
    """Returns the readings that the schema speaks of, as it would pass any other unseen."""
    fields = _fields_in(schema)
    kinds = tuple(kind for kind, keywords in _KEYWORDS.items() if not keywords.isdisjoint(schema))
    spoken_of = [
        each
        for each in readings
        if isinstance(each, kinds) or (isinstance(each, dict) and not fields.isdisjoint(each))
    ]
    return spoken_of or sorted(readings, key=lambda each: isinstance(each, dict) != bool(fields))


def _on_keywords(step: Step, named: dict[str, Json], examine: _Examine) -> list[Check]:
    """Returns the breaches in keyword arguments. A missing one may have come by position."""
    proven = []
    for check in examine(evolve(step, input=named)):
        kept = tuple(p for p in check.problems if re.split(r"[.\[]", p.path)[0] in named)
        if kept:
            proven.append(evolve(check, problems=kept, reason=summary_of(kept)))
    unknown = Check(name="accepts", status="skipped", method="contract", reason=_UNNAMED)
    fields = {"step": step.index, "consumer": step.agent, "consumer_step": step.index}
    return proven or [evolve(unknown, **fields)]


def _schema_of(contract: Contract) -> dict[str, Any]:
    try:
        return dict(contract.schema())
    except Exception:  # Not every type has a JSON Schema.
        return {}


def _fields_in(schema: dict[str, Any]) -> set[str]:
    return {*schema.get("properties", ()), *schema.get("required", ())}
