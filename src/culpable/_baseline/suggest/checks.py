"""Writes the rules that no type can state as checks of a step."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from culpable._baseline.conduct import Conduct
from culpable._baseline.norms import MARGIN, Norm
from culpable._baseline.rules import Rule
from culpable._baseline.suggest.models import is_binding
from culpable._baseline.suggest.source import WIDTH, snake_case, string
from culpable._scores.relations import UNCHANGED

_MOST = 4
_WIDEST_RANGE = 6
_OPERATOR = re.compile(r" ([-+*]) ")


class WrittenCheck(NamedTuple):
    """A check as source."""

    name: str
    """What follows the agent's name in the function's."""
    rule: Rule
    body: list[str]


def checks_for(output: Norm, conduct: Conduct | None) -> list[WrittenCheck]:
    """A few checks, the most telling first."""
    fields = dict(_always_there(output, ()))
    found = [*_of_sources(fields, conduct), *_of_sizes(fields)]
    fitting = (each for each in found if max(map(len, each.body)) <= WIDTH - 4)
    return [each for each in fitting if is_binding(each.rule)][:_MOST]


def _always_there(norm: Norm, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Norm]]:
    """The places that a check can read without looking first, since each has one type."""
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
    fields: dict[tuple[str, ...], Norm], conduct: Conduct | None
) -> Iterator[WrittenCheck]:
    for path, ways in sorted(conduct.sources.items()) if conduct else ():
        keys = _keys(path)
        if keys not in fields or fields[keys].words:
            continue
        made = _read("output", keys)
        if kept := [way for way in ways if way.startswith(UNCHANGED)]:
            way = min(kept, key=lambda each: _keys(each.removeprefix(UNCHANGED))[-1:] != keys[-1:])
            given = _read("input", _keys(way.removeprefix(UNCHANGED)))
            yield WrittenCheck(
                f"keeps_{_name(keys)}", ways[way], [f"return bool({made} == {given})"]
            )
        elif len(ways) == 1 and _OPERATOR.search(way := next(iter(ways))):
            first, *rest = _OPERATOR.split(way)
            body = [f"expected = {_read('input', _keys(first))}"]
            for sign, term in zip(rest[::2], rest[1::2], strict=True):
                body.append(f"expected {sign}= {_read('input', _keys(term))}")
            body.append(f"return bool(abs({made} - expected) < 0.01)")
            yield WrittenCheck(f"works_out_{_name(keys)}", ways[way], body)


def _of_sizes(fields: dict[tuple[str, ...], Norm]) -> Iterator[WrittenCheck]:
    for keys, norm in fields.items():
        made, kinds = _read("output", keys), norm.types.usual if norm.types else ()
        found = norm.ranges.get("positive")
        if found and kinds[0] in ("integer", "number") and len(found.usual) <= _WIDEST_RANGE:
            limit = max(1, 2 ** (found.usual.stop + MARGIN - 2))
            body = [f"return bool({made} < {limit:_})"]
            yield WrittenCheck(f"has_plausible_{_name(keys)}", found.rule, body)
        elif kinds == ("list",) and (rule := norm.filled.get("list")):
            yield WrittenCheck(f"has_some_{_name(keys)}", rule, [f"return len({made}) > 0"])
