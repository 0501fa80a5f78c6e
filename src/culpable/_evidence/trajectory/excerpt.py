"""A run's steps in less room than they need, cut around the evidence and never through it."""

import json
from collections.abc import Collection, Iterator, Sequence

from culpable._judging.truncate import cut, shares, size_of
from culpable._model import Json
from culpable._values.marks import mark
from culpable._values.paths import scalars_in

_HEADINGS = ("step", "agent", "kind")
_SHORTEST_QUOTE = 3
_AROUND_A_QUOTE = 100
_FEWEST_CHARS = 200
"""A step with less room than this says nothing, so it is left out."""


def excerpt(
    entries: Sequence[dict[str, Json]], suspects: Collection[int], quotes: Sequence[str], room: int
) -> list[Json]:
    """The entries in about `room` characters.

    Passages that hold a quotation are kept first. The suspects get two thirds of the rest, or
    more if the other steps need less, and of those the ones nearest to a suspect stay.
    """
    if size_of(entries) <= room:
        return list(entries)
    passages = _passages(entries, suspects, quotes, room // 2)
    room -= sum(size_of(text) for found in passages.values() for text in found.values())
    sizes = {entry["step"]: size_of(entry) + 2 for entry in entries}
    others = sorted(sizes.keys() - suspects, key=lambda at: (_distance(at, suspects), -at))
    spare = max(room * 2 // 3, room - sum(sizes[at] for at in others))
    given = dict(zip(suspects, shares([sizes[at] for at in suspects], spare), strict=True))
    spare = room - sum(given.values())
    others = others[: max(spare // _FEWEST_CHARS, 0)]
    given |= zip(others, shares([sizes[at] for at in others], spare), strict=True)
    kept: list[Json] = []
    left_out = 0
    for entry in entries:
        if entry["step"] not in given and entry["step"] not in passages:
            left_out += 1
            continue
        kept += [mark("cut", f"{left_out} steps")] * bool(left_out)
        kept.append(_cut(entry, given.get(entry["step"], 0), passages.get(entry["step"], {})))
        left_out = 0
    return kept + [mark("cut", f"{left_out} steps")] * bool(left_out)


def _distance(step: int, suspects: Collection[int]) -> int:
    return min(abs(step - each) for each in suspects)


def _cut(entry: dict[str, Json], room: int, passages: dict[str, str]) -> Json:
    heading = {key: entry[key] for key in _HEADINGS if key in entry}
    body = {key: value for key, value in entry.items() if key not in _HEADINGS}
    short = cut(body, max(room - size_of(heading), _FEWEST_CHARS // 2)) if room else {}
    short = short if isinstance(short, dict) else {"output": short}
    lost = [text for quote, text in passages.items() if not _around(quote, short)]
    return heading | short | ({"from what was cut": lost} if lost else {})


def _passages(
    entries: Sequence[dict[str, Json]], suspects: Collection[int], quotes: Sequence[str], room: int
) -> dict[int, dict[str, str]]:
    """For each step, the passage around each quotation. A suspect is searched before the rest."""
    found: dict[int, dict[str, str]] = {}
    in_order = sorted(entries, key=lambda entry: entry["step"] not in suspects)
    for quote in dict.fromkeys(each.strip().lower() for each in quotes):
        for entry in in_order if len(quote) >= _SHORTEST_QUOTE else ():
            if passage := _around(quote, entry):
                if (room := room - size_of(passage)) < 0:
                    return found
                found.setdefault(entry["step"], {})[quote] = passage
                break
    return found


def _around(quote: str, value: Json) -> str | None:
    for text in _texts_in(value):
        if (at := text.lower().find(quote)) >= 0:
            return text[max(at - _AROUND_A_QUOTE, 0) : at + len(quote) + _AROUND_A_QUOTE]
    return None


def _texts_in(value: Json) -> Iterator[str]:
    """Its strings, and then its JSON, from which a field may have been quoted with its name."""
    yield from (each for _, each in scalars_in(value) if isinstance(each, str))
    yield json.dumps(value, ensure_ascii=False)
