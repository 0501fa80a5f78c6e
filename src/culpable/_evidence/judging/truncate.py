"""Questions that are too long: how a model's server shows that, and how they are cut down."""

import json
import re
from collections.abc import Sequence

from culpable._evidence.judging.question import Question
from culpable._model.record import Json, evolve
from culpable._model.text import error_text
from culpable._model.values.marks import mark
from culpable._model.values.messages import without_metadata

MAX_CHARS = 200_000
"""How much recorded text a question holds, until a judge or its server shows that less fits."""
FEWEST_CHARS = 1000
"""A question is not cut below this."""

_OVERFLOW = re.compile(
    r"context.(?:size|length|window|limit)|model's context|maximum model length|max.model.len"
    r"|(?:prompt|input|request)(?: is| was)? too (?:long|large)|too many (?:input )?tokens"
    r"|input token count.{0,80}exceeds|exceeds the maximum number of tokens"
    r"|maximum prompt length|reduce the length of the (?:messages|prompt)"
    r"|`?inputs`? (?:must have less than|tokens \+)",
    re.IGNORECASE,
)
_FEWEST_CHARS_A_TOKEN = 3
_MOST_CHARS_A_TOKEN = 6
_FIELDS = ("input", "output", "received", "reference", "calls", "state", "changed")
_MARK_SIZE = 48
_SMALLEST_USEFUL = 240
"""Rather than cut every item of a long list below this, drop items from its middle."""


class Overflow(ValueError):
    """The question did not fit the model's context."""


class SeeminglyCut(Overflow):
    """The server answered, but its count of tokens suggests that it dropped part of the prompt."""


class CutOff(ValueError):
    """The reply ended at a limit on tokens."""


def overflowed(error: BaseException) -> bool:
    """Whether an error says that a question did not fit the model's context."""
    status = getattr(error, "status_code", None)
    if isinstance(error, Overflow) or status == 413:
        return True
    # A limit on tokens a minute is worded much alike.
    return status != 429 and _OVERFLOW.search(error_text(error)) is not None


def require_read_whole(characters: int, tokens: int) -> None:
    """Raise `SeeminglyCut` if a server's count of tokens shows that it dropped part of a prompt.

    Ollama cuts a prompt to its context and says nothing, but then reports that round size.
    A count that misses a round size by a few tokens must also be too small for the text.
    """
    if tokens < 1000:
        return
    off = min(min(tokens % size, -tokens % size) for size in (500, 512))
    least = _MOST_CHARS_A_TOKEN if off else _FEWEST_CHARS_A_TOKEN
    if off <= 8 and characters > least * tokens:
        raise SeeminglyCut(
            f"the server read {tokens:,} tokens of {characters:,} characters, so it seems to cut "
            "prompts to its context"
        )


def fit(question: Question, max_chars: int) -> tuple[Question, bool]:
    """Return the question with at most `max_chars` of recorded JSON, and whether anything was lost.

    The rubric is never cut.
    """
    if recorded_size(question) <= max_chars:
        return question, False
    whole = {name: without_metadata(value) for name, value in _recorded_in(question).items()}
    parts = _shares([_size_of(value) for value in whole.values()], int(max_chars))
    fields = {name: cut(whole[name], share) for name, share in zip(whole, parts, strict=True)}
    lost = fields != whole
    calls = fields.get("calls")
    if calls:
        fields["calls"] = tuple(calls) if isinstance(calls, list) else (calls,)
    return evolve(question, **fields), lost


def recorded_size(question: Question) -> int:
    """Return how many characters of recorded JSON a question holds."""
    return sum(map(_size_of, _recorded_in(question).values()))


def _recorded_in(question: Question) -> dict[str, Json]:
    return {name: getattr(question, name) for name in _FIELDS if getattr(question, name)}


def _size_of(value: Json) -> int:
    return len(json.dumps(value, ensure_ascii=False, default=str))


def cut(value: Json, limit: int) -> Json:
    """Return `value` in at most `limit` characters of JSON, or else a bare mark.

    Small parts stay whole and large ones share the rest, each keeping its head and its end.
    """
    size = _size_of(value)
    if size <= max(limit, _MARK_SIZE):
        return value
    if isinstance(value, str):
        return _cut_text(value, limit)
    if limit >= 2 * _MARK_SIZE:
        if isinstance(value, dict):
            return _cut_mapping(value, limit)
        if isinstance(value, list | tuple):
            return _cut_list(value, limit)
    return mark("cut", f"{size:,} characters")


def _cut_text(text: str, limit: int) -> str:
    keep = min(len(text), limit) - _MARK_SIZE
    while True:
        keep = max(keep, 0)
        end = keep // 3
        gap = mark("cut", f"{len(text) - keep:,} characters")
        short = text[: keep - end] + gap + text[len(text) - end :]
        size = _size_of(short)
        if size <= limit or not keep:
            return short
        keep = keep * limit // size - 1  # Escapes made it longer than its characters.


def _cut_list(items: Sequence[Json], limit: int) -> list[Json]:
    sizes = [_size_of(item) + 2 for item in items]
    floor = max(_MARK_SIZE + 2, min(_SMALLEST_USEFUL, (limit - _MARK_SIZE) // 2))
    given, gap = _places(sizes, [floor] * len(items), limit)
    kept = [cut(items[place], share - 2) for place, share in given.items()]
    if gap:
        kept.insert(gap.start, mark("cut", f"{len(gap):,} items"))
    return kept


def _cut_mapping(mapping: dict[str, Json], limit: int) -> dict[str, Json]:
    pairs = [(cut(key, _SMALLEST_USEFUL), item) for key, item in mapping.items()]
    heads = [_size_of(key) + 4 for key, _ in pairs]
    sizes = [head + _size_of(item) for head, (_, item) in zip(heads, pairs, strict=True)]
    given, gap = _places(sizes, [head + _MARK_SIZE for head in heads], limit)
    kept = [(pairs[at][0], cut(pairs[at][1], share - heads[at])) for at, share in given.items()]
    if gap:
        kept.insert(gap.start, (mark("cut", f"{len(gap):,} keys"), None))
    return dict(kept)


def _places(sizes: list[int], floors: list[int], limit: int) -> tuple[dict[int, int], range]:
    """Return the share of each place that stays, and the places in the middle that go."""
    least = list(map(min, sizes, floors))
    head, tail = 0, len(sizes)
    if sum(least) <= limit:
        head, spare = tail, limit - sum(least)
    else:
        spare = limit - _MARK_SIZE
        while head < tail:
            place = head if head <= len(sizes) - tail else tail - 1
            if least[place] > spare:
                break
            spare -= least[place]
            head, tail = (head + 1, tail) if place == head else (head, tail - 1)
    kept = [*range(head), *range(tail, len(sizes))]
    extras = _shares([sizes[place] - least[place] for place in kept], spare)
    given = {place: least[place] + extra for place, extra in zip(kept, extras, strict=True)}
    return given, range(head, tail)


def _shares(sizes: list[int], total: int) -> list[int]:
    """Return equal shares of `total`, with what the small ones do not need passed to the others."""
    parts = [0] * len(sizes)
    for done, place in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        parts[place] = min(sizes[place], total // (len(sizes) - done))
        total -= parts[place]
    return parts
