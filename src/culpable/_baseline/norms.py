"""What the values at one place normally are: the rules that a shape supports."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from culpable._baseline.rules import Rule, Rules, counted_runs, tolerance
from culpable._model import Json
from culpable._scores.counts import Occurrences
from culpable._scores.shapes import ANY_KEY, ValueShape, value_of
from culpable._values.messages import VOLATILE

MARGIN = 3
"""A size departs if it is this many octaves outside the usual ones: over four times too much."""
_GAP = 4
_RUNS_A_WORD = 5
_FEW_LEVELS = 5
_DATE = re.compile(
    r"(?i)\b(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?|jan(?:uary)?"
    r"|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sept?(?:ember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?|\d+ ?[ap]m|\d+/\d+)\b"
)
_OF_A_MESSAGE = VOLATILE | {"tool_calls", "invalid_tool_calls"}


class Options(NamedTuple):
    """A closed set, such as a vocabulary."""

    rule: Rule
    usual: tuple[str, ...]
    """The most frequent first."""
    seen: frozenset[str]
    rarest: int
    """The runs with the least frequent of `usual`."""


class Range(NamedTuple):
    """The octaves of a length or a magnitude."""

    rule: Rule
    usual: range
    seen: range


@dataclass(slots=True)
class Norm:
    """The rules for the values at one place, and the norms of their parts."""

    shape: ValueShape
    types: Options | None = None
    words: Options | None = None
    keys: Options | None = None
    signs: Options | None = None
    """Of numbers: `positive`, `zero` and `negative`."""
    required: dict[str, Rule] = field(default_factory=dict)
    filled: dict[str, Rule] = field(default_factory=dict)
    """By the type that is never empty."""
    ranges: dict[str, Range] = field(default_factory=dict)
    """By what `size_of` measures."""
    fields: "dict[str, Norm]" = field(default_factory=dict)
    items: "Norm | None" = None


def norm_of(shape: ValueShape, rules: Rules) -> Norm:
    norm = Norm(shape)
    runs = min(shape.present.count, sum(each.count for each in shape.types.values()))
    norm.types = _options("type", runs, shape.types, rules)
    norm.words = _vocabulary(shape, rules)
    _add_sizes(norm, rules)
    _add_fields(norm, rules)
    norm.items = norm_of(shape.items, rules) if shape.items else None
    return norm


def _options(
    family: str, runs: int, counts: dict[str, Occurrences], rules: Rules, weigh: bool = False
) -> Options | None:
    """The closed set in `counts`, without the few that stand far apart from the rest as rare."""
    ranked = sorted(counts, key=lambda each: (counts[each].count, each))
    rare = total = 0
    for place, each in enumerate(ranked[:-1], 1):
        total += counts[each].count
        if total > tolerance(runs):
            break
        if counts[ranked[place]].count >= _GAP * counts[each].count:
            rare = place
    usual = sorted(ranked[rare:], key=lambda each: -counts[each].count)
    # After Good and Turing: what was seen just once tells how much has not been seen yet.
    if not usual or counts[usual[-1]].count < 2 or (weigh and runs < _RUNS_A_WORD * len(usual)):
        return None
    exceptions = (counted_runs(counts[each]) for each in ranked[:rare])
    rule = rules.supported(family, runs, exceptions, len(usual) if weigh else 1)
    return Options(rule, tuple(usual), frozenset(counts), counts[usual[-1]].count) if rule else None


def _vocabulary(shape: ValueShape, rules: Rules) -> Options | None:
    words = {w: seen for w, seen in (shape.words or {}).items() if type(value_of(w)) is not int}
    are_numbered = len(words) > _FEW_LEVELS and all(word[-1].isdigit() for word in words)
    if are_numbered or all(map(_DATE.search, words)):
        return None
    found = (shape.types.get(name) for name in ("text", "boolean"))
    runs = min(shape.present.count, sum(seen.count for seen in found if seen))
    if shape.other.count > tolerance(runs):
        return None
    options = _options(
        "word", runs, words | {"": shape.other} if shape.other.count else words, rules, True
    )
    return None if options is None or "" in options.usual else options


def _add_sizes(norm: Norm, rules: Rules) -> None:
    shape = norm.shape
    signs = {}
    for measure, counts in shape.octaves().items():
        total = Occurrences()
        for seen in counts.values():
            total.merge(seen)
        types = [measure] if measure in shape.types else ["integer", "number"]
        most = sum(shape.types[name].count for name in types if name in shape.types)
        total.count = min(total.count, most, shape.present.count)
        if measure in ("positive", "zero", "negative"):
            signs[measure] = total
        else:
            empty = counts.pop(0, Occurrences())
            if rule := rules.supported("empty", total.count, [counted_runs(empty)]):
                norm.filled[measure] = rule
            total.count = min(total.count, sum(seen.count for seen in counts.values()))
        has_scale = counts and measure not in ("zero", "object")
        if has_scale and (found := _range(measure, total.count, counts, rules)):
            norm.ranges[measure] = found
    runs = min(shape.present.count, sum(seen.count for seen in signs.values()))
    norm.signs = _options("sign", runs, signs, rules)


def _range(measure: str, runs: int, counts: dict[int, Occurrences], rules: Rules) -> Range | None:
    ranked = sorted(counts)
    low, high = (_past_the_tail(each, counts, tolerance(runs)) for each in (ranked, ranked[::-1]))
    far = (seen for at, seen in counts.items() if at not in within(range(low, high + 1)))
    family = "length" if measure in ("text", "list") else "scale"
    rule = rules.supported(family, runs, map(counted_runs, far))
    return Range(rule, range(low, high + 1), range(ranked[0], ranked[-1] + 1)) if rule else None


def within(octaves: range) -> range:
    """The octaves not far from these. Sizes that vary widely, as differences do, come near 0."""
    below = max(MARGIN, len(octaves) - 2)
    return range(octaves.start - below + 1, octaves.stop - 1 + MARGIN)


def _past_the_tail(octaves: list[int], counts: dict[int, Occurrences], tail: int) -> int:
    for octave in octaves:
        if (tail := tail - counts[octave].count) < 0:
            return octave
    return octaves[-1]


def _add_fields(norm: Norm, rules: Rules) -> None:
    fields, runs = norm.shape.fields or {}, norm.shape.objects.count
    if is_message_shape(norm.shape):
        fields = {key: each for key, each in fields.items() if key == "content"}
    elif fields and ANY_KEY not in fields:
        norm.keys = _options("key", runs, {k: each.present for k, each in fields.items()}, rules)
    for key, shape in fields.items():
        if key in _OF_A_MESSAGE:
            continue
        norm.fields[key] = norm_of(shape, rules)
        if key != ANY_KEY and (
            rule := rules.supported("field", runs, [counted_runs(shape.absent)])
        ):
            norm.required[key] = rule


def is_message_shape(shape: ValueShape) -> bool:
    """Whether these objects are chat messages, whose other fields are their framework's affair."""
    fields: Json = shape.fields or {}
    labels = (fields[key].words or () for key in ("role", "type") if key in fields)
    speakers = {"'user", "'assistant", "'system", "'tool", "'human", "'ai"}
    has_body = "content" in fields or "tool_calls" in fields
    return has_body and any(not speakers.isdisjoint(words) for words in labels)
