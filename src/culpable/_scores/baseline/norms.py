"""What the values at one place normally are: the rules that a shape supports."""

import functools
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from culpable._model.patterns import lazy_pattern
from culpable._model.values.messages import VOLATILE
from culpable._scores.baseline.rules import Rule, RuleBook, counted_runs, tolerance
from culpable._scores.counts import Occurrences
from culpable._scores.shapes import ANY_KEY, OCTAVES, TYPES, ValueShape, value_of, word_of

MARGIN = 3
"""A size departs if it is this many octaves outside the usual ones: over four times too much."""
_GAP = 4
"""The rare options of a closed set are those that the next one outnumbers this many times."""
_RUNS_A_WORD = 5
_FEW_LEVELS = 5
_FEWEST_NAMES = 4
_SIGNS = ("positive", "zero", "negative")
OTHER = None
"""Stands, in a vocabulary, for all the values that are no words."""
_DATE = lazy_pattern(
    r"(?i)\b(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?|jan(?:uary)?"
    r"|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sept?(?:ember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?|\d+ ?[ap]m|\d+/\d+)\b"
)
_OF_A_MESSAGE = VOLATILE | {"tool_calls", "invalid_tool_calls"}
_SPEAKERS = {word_of(role) for role in ("user", "assistant", "system", "tool", "human", "ai")}


@dataclass(slots=True)
class Options:
    """A closed set: of types, signs or keys, or of the texts and flags of a vocabulary."""

    rule: Rule
    usual: dict[Any, int]
    """The number of runs with each, the most frequent first."""
    seen: set[Any]


@dataclass(slots=True)
class Range:
    """The octaves of a length or a magnitude."""

    rule: Rule
    usual: range
    allowed: range
    """The octaves that are not far from the usual ones."""
    seen: range
    """The octaves that are not far from those of any good run."""


@dataclass(slots=True)
class Norm:
    """The rules for the values at one place, and the norms of their parts."""

    shape: ValueShape
    types: Options | None = None
    kinds: frozenset[type] = frozenset(TYPES)
    """The classes of the usual `types`, or of all JSON if there is no such rule."""
    words: Options | None = None
    keys: Options | None = None
    signs: Options | None = None
    """Of numbers: `positive`, `zero` and `negative`."""
    required: dict[str, Rule] = field(default_factory=dict)
    filled: dict[str, Rule] = field(default_factory=dict)
    """By the type that is never empty."""
    ranges: dict[str, Range] = field(default_factory=dict)
    """By what `size_of` measures."""
    text_octaves: frozenset[int] = frozenset()
    """The octaves of length that `filled` and `ranges` allow, as in the next."""
    list_octaves: frozenset[int] = frozenset()
    fields: "dict[str, Norm]" = field(default_factory=dict)
    items: "Norm | None" = None
    is_by_name: bool = False
    """The objects here are mappings whose keys are data, such as prices by product."""


def norm_of(shape: ValueShape, book: RuleBook) -> Norm:
    """Return the rules that the values of a shape support."""
    norm = Norm(shape)
    norm.types = _options(
        "type", shape.runs_with(*shape.types), dict(sorted(shape.types.items())), book
    )
    if norm.types:
        norm.kinds = _shared(frozenset(kind for kind in TYPES if TYPES[kind] in norm.types.usual))
    norm.words = _vocabulary(shape, book)
    _add_sizes(norm, book)
    norm.text_octaves = _octaves_allowed("text", norm)
    norm.list_octaves = _octaves_allowed("list", norm)
    _add_fields(norm, book)
    if shape.items:
        norm.items = norm_of(shape.items, book)
    return norm


def _options(
    family: str, runs: int, counts: dict[Any, Occurrences], book: RuleBook
) -> Options | None:
    """Return the closed set in `counts`, without the few that stand far apart as rare.

    Options that are equally frequent stay in the order of `counts`.
    """
    ranked = sorted(counts, key=lambda option: counts[option].count)
    rare_options = rare_runs = 0
    for position, (option, commoner) in enumerate(pairwise(ranked), 1):
        rare_runs += counts[option].count
        if rare_runs > tolerance(runs):
            break
        if counts[commoner].count >= _GAP * counts[option].count:
            rare_options = position
    commonest_first = sorted(ranked[rare_options:], key=lambda option: -counts[option].count)
    usual = {option: counts[option].count for option in commonest_first}
    # After Good and Turing: what was seen just once tells how much has not been seen yet.
    if min(usual.values(), default=0) < 2:
        return None
    is_vocabulary = family == "word"
    if is_vocabulary and runs < _RUNS_A_WORD * len(usual):
        return None
    exceptions = (counted_runs(counts[option]) for option in ranked[:rare_options])
    rule = book.supported(family, runs, exceptions, options=len(usual) if is_vocabulary else 1)
    if rule is None:
        return None
    return Options(rule, usual, set(counts))


def _vocabulary(shape: ValueShape, book: RuleBook) -> Options | None:
    """Return the closed set of texts and flags, unless they are numbered, dates or often prose."""
    words = {word: seen for word, seen in (shape.words or {}).items() if not word.isdecimal()}
    are_numbered = len(words) > _FEW_LEVELS and all(word[-1].isdigit() for word in words)
    if are_numbered or all(map(_DATE.search, words)):
        return None
    runs = shape.runs_with("text", "boolean")
    if shape.other.count > tolerance(runs):
        return None
    counts = {OTHER: shape.other} if shape.other.count else {}
    counts |= {value_of(word): words[word] for word in sorted(words)}
    options = _options("word", runs, counts, book)
    if options is None or OTHER in options.usual:
        return None
    return options


def _add_sizes(norm: Norm, book: RuleBook) -> None:
    """Add the rules on signs, on being empty, and on the range of each length and magnitude."""
    shape = norm.shape
    signs = {}
    for measure, counts in shape.octaves().items():
        total = Occurrences.total_of(counts.values())
        if measure in _SIGNS:
            runs = min(total.count, shape.runs_with("integer", "number"))
            signs[measure] = Occurrences(runs, total.ids)
        else:
            runs = min(total.count, shape.runs_with(measure))
            empty = counts.pop(0, Occurrences())
            never_empty = book.supported("empty", runs, [counted_runs(empty)])
            if never_empty:
                norm.filled[measure] = never_empty
            runs = min(runs, sum(seen.count for seen in counts.values()))
        if counts and measure not in ("zero", "object"):
            sizes = _range(measure, runs, counts, book)
            if sizes:
                norm.ranges[measure] = sizes
    runs = min(shape.present.count, sum(seen.count for seen in signs.values()))
    norm.signs = _options("sign", runs, dict(sorted(signs.items())), book)


def _octaves_allowed(type_name: str, norm: Norm) -> frozenset[int]:
    octaves = norm.ranges[type_name].allowed if type_name in norm.ranges else OCTAVES
    lowest = int(type_name in norm.filled)
    return _shared(frozenset(octave for octave in (0, *octaves) if octave >= lowest))


@functools.lru_cache(maxsize=1024)
def _shared(items: frozenset[Any]) -> frozenset[Any]:
    """Return one object for equal sets, of which thousands of norms have only a few."""
    return items


def _range(measure: str, runs: int, counts: dict[int, Occurrences], book: RuleBook) -> Range | None:
    octaves = sorted(counts)
    lowest = _past_the_tail(octaves, counts, tolerance(runs))
    highest = _past_the_tail(octaves[::-1], counts, tolerance(runs))
    usual = range(lowest, highest + 1)
    allowed = _with_margins(usual)
    exceptions = (counted_runs(seen) for octave, seen in counts.items() if octave not in allowed)
    rule = book.supported("length" if measure in ("text", "list") else "scale", runs, exceptions)
    if rule is None:
        return None
    return Range(rule, usual, allowed, seen=_with_margins(range(octaves[0], octaves[-1] + 1)))


def _with_margins(octaves: range) -> range:
    """Return the octaves near these. Sizes that vary widely, as differences do, come near 0."""
    below = max(MARGIN, len(octaves) - 2)
    return range(octaves.start - below + 1, octaves.stop - 1 + MARGIN)


def _past_the_tail(octaves: list[int], counts: dict[int, Occurrences], tail: int) -> int:
    """Return the first octave that remains once `tail` runs are left out at the start."""
    for octave in octaves:
        tail -= counts[octave].count
        if tail < 0:
            return octave
    return octaves[-1]


def _add_fields(norm: Norm, book: RuleBook) -> None:
    """Add the rules on which keys an object may have and must have, and the norm of each."""
    fields, runs = norm.shape.fields or {}, norm.shape.objects.count
    norm.is_by_name = ANY_KEY in fields or _is_by_name(fields, runs)
    if is_message_shape(norm.shape):
        fields = {key: each for key, each in fields.items() if key == "content"}
    elif fields and not norm.is_by_name:
        norm.keys = _options(
            "key", runs, {key: fields[key].present for key in sorted(fields)}, book
        )
    for key, shape in fields.items():
        if key in _OF_A_MESSAGE:
            continue
        norm.fields[key] = norm_of(shape, book)
        if key != ANY_KEY:
            required = book.supported("field", runs, [counted_runs(shape.absent)])
            if required:
                norm.required[key] = required


def _is_by_name(fields: dict[str, ValueShape], runs: int) -> bool:
    """Whether there are several keys, which all come and go and hold the same type."""
    if len(fields) < _FEWEST_NAMES:
        return False
    if any(shape.absent.count <= tolerance(runs) for shape in fields.values()):
        return False
    types = {name for shape in fields.values() for name in shape.types} - {"null"}
    return len(types) == 1 or types == {"integer", "number"}


def is_message_shape(shape: ValueShape) -> bool:
    """Whether these objects are chat messages, of which only the content counts."""
    fields = shape.fields or {}
    if "content" not in fields and "tool_calls" not in fields:
        return False
    labels = (fields[key].words or () for key in ("role", "type") if key in fields)
    return any(not _SPEAKERS.isdisjoint(words) for words in labels)
