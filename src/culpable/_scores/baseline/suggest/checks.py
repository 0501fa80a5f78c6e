"""Writes the rules that no type can state as checks of a step."""

from collections.abc import Iterator
from typing import NamedTuple

from culpable._scores.baseline.habits.relations import UNCHANGED, Source
from culpable._scores.baseline.learnt import AgentRules
from culpable._scores.baseline.norms import MARGIN, Norm
from culpable._scores.baseline.rules import Rule
from culpable._scores.baseline.suggest.models import is_binding
from culpable._scores.baseline.suggest.source import WIDTH, snake_case, string

_MOST = 4
_WIDEST_RANGE = 6


class WrittenCheck(NamedTuple):
    """A check as source."""

    name: str
    """What follows the agent's name in the function's."""
    rule: Rule
    body: list[str]


def checks_for(output: Norm, rules: AgentRules | None) -> list[WrittenCheck]:
    """Return a few checks of an agent's output, the most telling first."""
    fields = dict(_always_there(output, ()))
    sources = rules.sources if rules else {}
    found = [*_of_sources(fields, sources), *_of_sizes(fields)]
    fitting = (each for each in found if max(map(len, each.body)) <= WIDTH - 4)
    return [each for each in fitting if is_binding(each.rule)][:_MOST]


def _always_there(norm: Norm, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Norm]]:
    """Yield the places that a check can read without looking first, since each has one type."""
    if norm.types is None or not is_binding(norm.types.rule):
        return
    if len(norm.types.usual) == 1 or set(norm.types.usual) == {"integer", "number"}:
        yield keys, norm
        for key, rule in sorted(norm.required.items()):
            if is_binding(rule):
                yield from _always_there(norm.fields[key], (*keys, key))


def _read(side: str, keys: tuple[str, ...]) -> str:
    return f"step.{side}" + "".join(f"[{string(key)}]" for key in keys)


def _keys(path: str) -> tuple[str, ...]:
    return tuple(path.split(".")) if path else ()


def _name(keys: tuple[str, ...]) -> str:
    return snake_case(keys[-1], "field") if keys else "output"


def _of_sources(
    fields: dict[tuple[str, ...], Norm], usual: dict[str, dict[Source, Rule]]
) -> Iterator[WrittenCheck]:
    for path, sources in sorted(usual.items()):
        keys = _keys(path)
        if keys not in fields or fields[keys].words:
            continue
        made = _read("output", keys)
        unchanged = [source for source in sources if source.how == UNCHANGED]
        if unchanged:
            namesakes = (each for each in unchanged if _keys(each.paths[0])[-1:] == keys[-1:])
            source = next(namesakes, unchanged[0])
            body = [f"return bool({made} == {_read('input', _keys(source.paths[0]))})"]
            yield WrittenCheck(f"keeps_{_name(keys)}", sources[source], body)
        elif len(sources) == 1 and next(iter(sources)).is_formula:
            (source,) = sources
            first, *rest = (_read("input", _keys(term)) for term in source.paths)
            body = [f"expected = {first}", *(f"expected {source.how}= {term}" for term in rest)]
            body.append(f"return bool(abs({made} - expected) < 0.01)")
            yield WrittenCheck(f"works_out_{_name(keys)}", sources[source], body)


def _of_sizes(fields: dict[tuple[str, ...], Norm]) -> Iterator[WrittenCheck]:
    for keys, norm in fields.items():
        made = _read("output", keys)
        kinds = norm.types.usual if norm.types else ()
        scale = norm.ranges.get("positive")
        if scale and kinds[0] in ("integer", "number") and len(scale.usual) <= _WIDEST_RANGE:
            limit = max(1, 2 ** (scale.usual.stop + MARGIN - 2))
            body = [f"return bool({made} < {limit:_})"]
            yield WrittenCheck(f"has_plausible_{_name(keys)}", scale.rule, body)
        elif kinds == ("list",) and "list" in norm.filled:
            body = [f"return len({made}) > 0"]
            yield WrittenCheck(f"has_some_{_name(keys)}", norm.filled["list"], body)
