"""Marks the review's quotations in the page's values, at the steps that they come from."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from culpable._evidence.review.quotations import Span
from culpable._io.present.html.values import Values
from culpable._io.present.prompts import span_in
from culpable._model import Run
from culpable._model.evidence import Quotation
from culpable._model.workers import worker_at

_Route = tuple[int, ...]
"""The way down from an entry of the table: a position among the parts of each entry in turn."""

_CONTENT, _CALLS = 3, 4
"""Where these stand among the parts of a turn."""


class _Leaf(NamedTuple):
    text: str
    route: _Route | None
    """`None` for a key, which is searched but never marked."""


def with_quotations(
    payloads: Sequence[tuple[int | None, int]],
    quotations: Sequence[Quotation],
    run: Run,
    values: Values,
) -> list[int]:
    """Return the payloads' numbers, with each quotation marked in the last one that holds it.

    A payload is a step, or `None` for the run, and the number of a value that it received or sent.
    """
    numbers = [number for _, number in payloads]
    for quotation in quotations:
        of_its_step = [at for at, (step, _) in enumerate(payloads) if step == quotation.step]
        for at in reversed(of_its_step):
            speaker, _ = worker_at(run, quotation.step)
            places = _places_of(quotation.text, speaker, numbers[at], values)
            for route, span in places:
                numbers[at] = _marked(numbers[at], route, span, values)
            if places:
                break
    return numbers


def _places_of(
    words: str, speaker: str | None, number: int, values: Values
) -> list[tuple[_Route, Span]]:
    """Return the part of each text and number that a quotation covers. It may cross many."""
    for verb, leaves in _passages(number, (), values):
        span = span_in(" ".join(leaf.text for leaf in leaves), words, f"{speaker} {verb}: ")
        if span is None:
            continue
        places = []
        offset = 0
        for text, route in leaves:
            start, end = max(span.start - offset, 0), min(span.end - offset, len(text))
            if route is not None and start < end:
                places.append((route, Span(start, end)))
            offset += len(text) + 1
        return places
    return []


def _passages(number: int, route: _Route, values: Values) -> Iterator[tuple[str, list[_Leaf]]]:
    """Yield what a judge read as one piece, after its verb: each message, latest first."""
    entry = values.entries[number]
    if isinstance(entry, str) or entry[0] != "turn":
        messages: list[tuple[int, _Route]] = []
        rest = list(_leaves(number, route, values, messages))
        for turn, its_route in reversed(messages):
            yield from _passages(turn, its_route, values)
        yield "returns", rest
        return
    _, role, _, content, *calls = entry
    for at in range(1, len(calls), 2):
        tool = values.entries[int(calls[at - 1])]
        yield f"calls {tool}", list(_leaves(int(calls[at]), (*route, _CALLS + at), values, []))
    for verb, leaves in _passages(int(content), (*route, _CONTENT), values):
        if verb == "returns" and values.entries[int(role)] != "tool":
            verb = "says"
        yield verb, leaves


def _leaves(
    number: int, route: _Route, values: Values, turns: list[tuple[int, _Route]]
) -> Iterator[_Leaf]:
    """Yield a value's keys, texts and numbers in order. Its messages go into `turns` instead."""
    entry = values.entries[number]
    if isinstance(entry, str):
        yield _Leaf(entry, route)
    elif entry[0] == "=":
        yield _Leaf(str(entry[1]), route)
    elif entry[0] == "turn":
        turns.append((number, route))
    else:
        for at, part in enumerate(entry):
            is_as_recorded = entry[0] in ("message", "json") and at == 1
            if isinstance(part, str) or is_as_recorded:
                continue
            if entry[0] == "{" and at % 2:
                yield _Leaf(str(values.entries[part]), None)
            else:
                yield from _leaves(part, (*route, at), values, turns)


def _marked(number: int, route: _Route, span: Span, values: Values) -> int:
    """Return the number of a copy of a value, in which `span` of the leaf at `route` is marked."""
    if not route:
        return values.quoted(number, *span)
    parts: list[str | int] = list(values.entries[number])
    parts[route[0]] = _marked(int(parts[route[0]]), route[1:], span, values)
    return values.number_of(tuple(parts))
