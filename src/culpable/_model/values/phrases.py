"""The parts of a value that are distinctive enough to be known again inside other text."""

from collections.abc import Container, Iterable, Iterator
from itertools import chain, islice
from typing import TypeAlias

from culpable._model import Json
from culpable._model.patterns import lazy_pattern
from culpable._model.values.marks import marks_in
from culpable._model.values.media import is_encoded, without_media
from culpable._model.values.messages import content_as_sent, is_history, is_message, leaves, role_of

Phrase: TypeAlias = tuple[str, ...]

_LONGEST = 5
_WORD = lazy_pattern(r"(?<![\w-])-?\d+(?:,\d{3})*(?:\.\d+)?(?!\w)|\w+")
_ESCAPE = lazy_pattern(r"\\[nrt]")  # A list in an f-string shows its items as `repr` does.
_COMMON = frozenset(
    """true false none null done okay good fine sure success failed error unknown other result
    answer text this that with from user assistant""".split()  # noqa: SIM905
)
_MOST_LEAVES = 2000
_MOST_TEXT = 200_000
_RECENT_MESSAGES = 12
_BULKY_TEXT = 20_000
_BULKY_LIST = 200


def words_of(scalar: Json) -> list[str]:
    """Its words and numbers, without case, thousands separators or trailing zeros."""
    text = str(scalar)
    if len(text) > _MOST_TEXT:
        text = f"{text[: _MOST_TEXT // 2]} {text[-_MOST_TEXT // 2 :]}"
    words = _WORD.findall(_ESCAPE.sub(" ", without_media(text)).lower())
    return [word if word.isalnum() else _plain_number(word) for word in words]


def _plain_number(word: str) -> str:
    word = word.replace(",", "")
    return word.rstrip("0").rstrip(".") if "." in word else word


def texts_in(value: Json) -> Iterator[tuple[str, Json]]:
    """The strings and numbers in a value, with their keys.

    Of a history they come only from both its ends, and from no bulky message of an earlier turn.
    """
    for key, leaf in islice(leaves(_shortened(value, 3)), _MOST_LEAVES):
        if isinstance(leaf, bool):
            continue
        if isinstance(leaf, str) and (is_encoded(leaf) or (leaf[:1] == "<" and marks_in(leaf))):
            continue
        yield key, leaf


def _shortened(value: Json, depth: int) -> Json:
    if isinstance(value, dict) and depth:
        return {key: _shortened(item, depth - 1) for key, item in value.items()}
    if not is_history(value):
        return value
    if len(value) > 2 + _RECENT_MESSAGES:
        value = value[:2] + value[-_RECENT_MESSAGES:]
    bulky = set()
    for place, message in enumerate(value):
        if is_message(message) and _is_bulky(content_as_sent(message), depth=2):
            bulky.add(place)
    if not bulky:
        return value
    roles = [role_of(each) if is_message(each) else None for each in value]
    earlier = {place for place in range(_start_of_last_turn(roles)) if roles[place] != "system"}
    left_out = bulky & earlier
    return [message for place, message in enumerate(value) if place not in left_out]


def _is_bulky(value: Json, depth: int) -> bool:
    """Whether a message's content is a long text or list, or holds one."""
    if isinstance(value, str):
        return len(value) > _BULKY_TEXT
    if depth == 0 or not isinstance(value, (dict, list)):
        return False
    if len(value) > _BULKY_LIST:
        return True
    if isinstance(value, dict):
        value = value.values()
    return any(_is_bulky(item, depth - 1) for item in value)


def _start_of_last_turn(roles: list[str | None]) -> int:
    """The place of the last message in which a user answers a reply, or 0 if none does."""
    for place in reversed(range(1, len(roles))):
        if roles[place - 1 : place + 1] == ["assistant", "user"]:
            return place
    return 0


def phrases_of(scalar: Json, key: str = "") -> set[Phrase]:
    """Each five words in a row, each id and each figure with its unit; or a short value whole."""
    words = words_of(scalar)
    found: set[Phrase] = set(_runs_of(words, _LONGEST))
    for at, word in enumerate(words):
        if not word.isalpha() and any(map(str.isdigit, word)):
            if len(word) > 2:
                found.add((word,))
            if len(word) > 1 and at + 1 < len(words):
                found.add((word, words[at + 1]))
    if len(words) == 1 and len(words[0]) == 1 and words[0].isdigit():
        found.update((name, *words) for name in words_of(key)[-1:])
    elif 0 < len(words) < _LONGEST and not _COMMON.issuperset(words):
        letters = "".join(words)
        shortest = 4 if letters.isalpha() else 2
        if len(letters) >= shortest:
            found.add(tuple(words))
    return found


def _runs_of(words: list[str], length: int) -> Iterable[Phrase]:
    return zip(*[words[at:] for at in range(length)], strict=False)


def _all_runs_in(scalar: Json) -> Iterator[Phrase]:
    words = words_of(scalar)
    lengths = range(1, min(_LONGEST, len(words)) + 1)
    return chain.from_iterable(_runs_of(words, length) for length in lengths)


def among(phrases: Container[Phrase], scalar: Json) -> set[Phrase]:
    """Return the members of `phrases` that occur in a text."""
    return set(filter(phrases.__contains__, _all_runs_in(scalar)))


def all_phrases(value: Json) -> set[Phrase]:
    """Every run of up to five words in a value: a container for any phrase that it holds."""
    found: set[Phrase] = set()
    for key, leaf in texts_in(value):
        found.update(_all_runs_in(leaf))
        if not isinstance(leaf, str):
            found.update(phrases_of(leaf, key))
    return found


def shows_in(value: Json, held: set[Phrase], besides: set[Phrase], whole: bool = False) -> bool:
    """Whether `held` has a phrase of `value` that `besides` lacks; or all those of one text."""
    for key, leaf in texts_in(value):
        own = phrases_of(leaf, key) - besides
        shared = own & held
        if shared and (shared == own or not whole):
            return True
    return False
