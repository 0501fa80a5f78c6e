"""Holding a step to a contract, live or on a saved run, and naming who broke it."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from culpable._contracts import Contract
from culpable._contracts.breach import CONVERTED, SAVED, Breach
from culpable._model import Check, Json, Problem, Step, build, evolve
from culpable._model.errors import summary_of
from culpable._model.graph.origin import Origin, Traced, origin_of
from culpable._model.text import either, error_text
from culpable._model.values.parsing import as_dict, is_raw_call, untyped_readings

_UNSEEN = {
    "cut": "was cut from the record",
    "redacted": "was redacted",
    "cycle": "refers to itself",
    "iterator": "is an iterator, which is never consumed",
    "bytes": "is binary",
    "object": "has no JSON form",
    CONVERTED: "does not fit the contract, but may be the output of a validator",
}
"""Why a part of a value was not checked, by the kind of placeholder that stands for it."""
_UNNAMED = "the trace does not name the arguments that were passed by position"
_KEYWORDS: dict[type | tuple[type, ...], set[str]] = {
    (int, float): {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    str: {"minLength", "maxLength", "pattern"},
    list: {"items", "minItems", "maxItems"},
}
"""The keywords of JSON Schema that apply only to values of one type."""

_CheckInput: TypeAlias = Callable[[Step], list[Check]]
Hide: TypeAlias = Callable[[Json], Json]
"""Redact a value before a breach quotes it, and perhaps shortens it."""


def _as_it_is(value: Json) -> Json:
    return value


class Live(NamedTuple):
    """A value at its handoff."""

    data: Json
    """Its snapshot, with nothing cut or redacted."""
    value: object
    """The object itself, or `SAVED`."""


def check_accepts(
    contract: Contract,
    step: Step,
    steps: Sequence[Step],
    run_input: Json,
    whole: Live | None = None,
    traced: Traced | None = None,
    hide: Hide = _as_it_is,
) -> list[Check]:
    """Hold a step's input to `accepts`.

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
    fields = _fields_of_accepts(step) | {"implied": contract.implied}
    breaches = _breaches_or_check(contract, whole or Live(step.input, SAVED), fields)
    if isinstance(breaches, Check):
        return [breaches]
    by_origin: dict[Origin, list[Breach]] = defaultdict(list)
    for breach in breaches:
        origin = origin_of(steps, run_input, step, breach.location, breach.missing, traced)
        by_origin[origin].append(breach)
    checks = []
    for origin in sorted(by_origin, key=lambda origin: (origin.step is not None, origin.step)):
        blamed = fields | {"step": origin.step, "assumed": not origin.observed}
        checks.append(_failed(by_origin[origin], hide(step.input), blamed, origin.note))
    return checks


def check_returns(
    contract: Contract, step: Step, whole: Live | None = None, hide: Hide = _as_it_is
) -> Check:
    """Hold a step's output to `returns`. The arguments are those of `check_accepts`."""
    fields: dict[str, Json] = {"name": "returns", "step": step.index, "implied": contract.implied}
    breaches = _breaches_or_check(contract, whole or Live(step.output, SAVED), fields)
    if isinstance(breaches, Check):
        return breaches
    return _failed(breaches, hide(step.output), fields)


def _fields_of_accepts(step: Step) -> dict[str, Json]:
    index = step.index
    return {"name": "accepts", "step": index, "consumer": step.agent, "consumer_step": index}


def _breaches_or_check(
    contract: Contract, value: Live, fields: dict[str, Json]
) -> Check | list[Breach]:
    """Return the breaches, or if there are none the check that says so."""
    try:
        breaches, unseen = contract.examine(*value)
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


def misplaced(checks: Sequence[Check], name: str, given: Json, declared: object) -> Check | None:
    """Return a gap, if `accepts` describes one argument of a function that takes several.

    No call could keep such a contract, so the gap says how to mend it.

    Args:
        checks: The failed checks of `accepts`.
        name: The function's name.
        given: The arguments, by parameter.
        declared: What was given as `accepts`.
    """
    problems = [problem for check in checks for problem in check.problems]
    # A parameter is missing too where a caller forgot it, which Python is about to report.
    if len(given) < 2 or not any(map(_is_about_the_whole, problems)):
        return None
    kind = getattr(declared, "__name__", "its type")
    nested = [key for key, item in given.items() if isinstance(item, dict | list)]
    first = next(iter(nested or given), "it")
    reason = (
        f"accepts describes one value, but {name} takes {', '.join(given)}, and with several "
        f"arguments it must describe the mapping of their names. Write a model with a field "
        f"`{first}: {kind}`, or annotate that parameter with a pydantic model and drop accepts=, "
        f"or list the other parameters in ignore=."
    )
    step = checks[0].consumer_step
    fields = {"name": "accepts", "step": step, "consumer": name, "consumer_step": step}
    return _check(fields, "error", reason)


def _is_about_the_whole(problem: Problem) -> bool:
    if problem.path:
        return problem.missing and problem.path.isidentifier()
    return "its validator" not in problem.expected and "Properties" not in problem.expected


def on_input(contract: Contract, step: Step, check_input: _CheckInput) -> list[Check]:
    """Return the checks on a saved step's input, which fails only if no reading of it holds."""
    given, name = step.input, step.argument
    if is_raw_call(given) and not {"args", "kwargs"} & _fields_in(_schema_of(contract)):
        return _on_keywords(step, as_dict(given["kwargs"]), check_input)
    if name is None:
        return check_input(step)
    # A tracer may or may not have put a lone argument under its name.
    readings = [given, {name: given}]
    if isinstance(given, dict) and given.keys() == {name}:
        readings = [given, given[name]]
    readings = _worth_trying(readings, contract)
    return _best([check_input(evolve(step, input=reading)) for reading in readings])


def on_output(contract: Contract, step: Step, check_output: Callable[[Step], Check]) -> list[Check]:
    """Return the check on a saved step's output, which fails only if no reading of it holds."""
    if not step.untyped:
        return [check_output(step)]
    readings = _worth_trying(untyped_readings(step.output, step.kind == "tool"), contract)
    return _best([[check_output(evolve(step, output=reading))] for reading in readings])


def _best(found: list[list[Check]]) -> list[Check]:
    return next((checks for checks in found if checks[0].status != "fail"), found[0])


def _worth_trying(readings: list[Json], contract: Contract) -> list[Json]:
    """Return the readings that the contract constrains, as it would pass any other unseen."""
    schema = _schema_of(contract)
    fields = _fields_in(schema)
    types = tuple(kind for kind, keywords in _KEYWORDS.items() if not keywords.isdisjoint(schema))
    constrained = []
    for reading in readings:
        has_a_field = isinstance(reading, dict) and not fields.isdisjoint(reading)
        if has_a_field or isinstance(reading, types):
            constrained.append(reading)
    return constrained or sorted(readings, key=lambda each: isinstance(each, dict) != bool(fields))


def _on_keywords(step: Step, keywords: dict[str, Json], check_input: _CheckInput) -> list[Check]:
    """Return the breaches in keyword arguments. A missing one may have come by position."""
    proven = []
    for check in check_input(evolve(step, input=keywords)):
        problems = tuple(p for p in check.problems if re.split(r"[.\[]", p.path)[0] in keywords)
        if problems:
            proven.append(evolve(check, problems=problems, reason=summary_of(problems)))
    return proven or [_check(_fields_of_accepts(step), "skipped", _UNNAMED)]


def _schema_of(contract: Contract) -> dict[str, Any]:
    try:
        return dict(contract.schema())
    except Exception:  # Not every type has a JSON Schema.
        return {}


def _fields_in(schema: dict[str, Any]) -> set[str]:
    return {*schema.get("properties", ()), *schema.get("required", ())}
