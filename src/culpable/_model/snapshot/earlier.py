"""The messages that this process has read, for use when equal messages come again.

Each turn of a thread brings its whole history, often as new objects from a checkpointer or the
caller. Messages are remembered one by one and in batches, and compared in passes that run in C.
The remembered originals are never handed out. Each run gets copies, which its owner may change.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from gc import get_referents
from itertools import chain, compress, repeat
from operator import attrgetter
from typing import Any, NamedTuple

from culpable._model.snapshot.cache import SizedCache
from culpable._model.snapshot.columns import Irregular, is_data_model
from culpable._model.snapshot.in_text import may_hold_secrets
from culpable._model.snapshot.message_copies import CONTAINERS, Fields
from culpable._model.snapshot.texts import SHORT

_BATCHES = (48, 12, 1)
_KEY_DEPTH = 3
_KEY_WIDTH = 12
_KEY_LENGTH = 400
_BYTES_OF_AN_ITEM = 160  # In an original and its outline, with any short text.

extras_of = attrgetter("__pydantic_extra__")


class _Outline(NamedTuple):
    """The types and the order of keys in some messages.

    `==` overlooks both: it takes `1` for `True`, and would run the application's own `__eq__`.
    """

    levels: list[tuple[list[type], list[bool]]]
    """For each depth, the type of each value and whether that is a container."""
    keys: list[Any]

    def containers_in(self, messages: list[Fields]) -> list[Any] | None:
        """Return the dicts and lists within messages that have this outline, or else `None`."""
        containers: list[Any] = []
        level: list[Any] = messages
        for kinds, is_container in self.levels:
            values = get_referents(*level)
            if list(map(type, values)) != kinds:
                return None
            level = list(compress(values, is_container))
            containers += level
        if any(level) or _keys_in(messages, containers) != self.keys:
            return None
        return containers


def _outline_of(originals: list[Fields]) -> _Outline:
    levels = []
    containers: list[Any] = []
    level: list[Any] = originals
    while any(level):
        values = get_referents(*level)
        kinds = list(map(type, values))
        is_container = list(map(CONTAINERS.__contains__, kinds))
        levels.append((kinds, is_container))
        level = list(compress(values, is_container))
        containers += level
    return _Outline(levels, _keys_in(originals, containers))


def _keys_in(messages: list[Fields], containers: list[Any]) -> list[Any]:
    """Return the keys of each dict in turn. A list gives its items, which does no harm."""
    return list(chain(*messages, *filter(None, containers)))


@dataclass(slots=True)
class EarlierMessages:
    """Some messages that needed no placeholder, and how much room their snapshots take."""

    originals: list[Fields]
    outline: _Outline
    items: int
    characters: int
    spared_by: Hashable = None
    """Stands for the rules and secrets of the last redaction that found nothing in them."""

    @property
    def size(self) -> int:
        """About how many bytes it holds."""
        return self.items * _BYTES_OF_AN_ITEM + self.characters


def find_earlier(
    cache: SizedCache[Any], key: Hashable, messages: list[Fields], containers: list[Any]
) -> EarlierMessages | None:
    """Return the originals of just these messages, if the cache holds them.

    Each dict and list within the messages is then added to `containers`.
    """
    earlier: EarlierMessages | None = cache.get(key)
    if earlier is None:
        return None
    within = earlier.outline.containers_in(messages)
    if within is None:
        return None
    if messages != earlier.originals:
        earlier = _with_ids_of(messages, earlier)
        if earlier is None:
            return None
        cache.put(key, earlier, earlier.size)
    containers += within
    return earlier


def _with_ids_of(messages: list[Fields], earlier: EarlierMessages) -> EarlierMessages | None:
    """Return the earlier messages under new ids, if nothing else differs.

    LangGraph gives new ids in each turn to the messages that its caller sends as dicts.
    """
    ids: list[Any] = list(map(dict.get, messages, repeat("id")))
    if len(ids) != len(earlier.originals) or set(map(type, ids)) != {str}:
        return None
    text = "\n".join(ids)
    if max(map(len, ids)) > SHORT or not text.isascii() or may_hold_secrets(text):
        return None
    originals = [dict(each, id=new) for each, new in zip(earlier.originals, ids, strict=True)]
    if messages != originals:
        return None
    return EarlierMessages(originals, earlier.outline, earlier.items, earlier.characters)


def has_come_before(cache: SizedCache[Any], key: Hashable) -> bool:
    """Note that a batch has come, and return whether one with its key came earlier.

    Remembering a batch costs twice as much as reading it, and many never come again.
    """
    note = hash(key)
    if cache.get(note):
        return True
    cache.put(note, True, 0)
    return False


def remember(
    cache: SizedCache[Any],
    key: Hashable,
    messages: list[Fields],
    originals: list[Fields],
    room: tuple[int, int],
) -> None:
    """Keep the originals of some messages, unless something was cut, redacted or converted.

    `room` is the number of items and of characters that they took.
    """
    outline = _outline_of(originals)
    if outline.containers_in(messages) is not None and messages == originals:
        earlier = EarlierMessages(originals, outline, *room)
        cache.put(key, earlier, earlier.size)


def is_message(value: Any) -> bool:
    """Whether a value is likely to be a chat message. A wrong guess costs only time."""
    kind: Any = type(value)
    if kind is dict:
        return "role" in value or "call_id" in value or "tool_call_id" in value
    try:
        return is_data_model(kind) and "content" in kind.__pydantic_fields__
    except Exception:  # Its metaclass is the application's.
        return False


def batches_in(length: int, is_batch: bool = False) -> Iterator[slice]:
    """Split a history into batches, the longest first, so that they stay put as it grows.

    With `is_batch`, it is one already, and is split into shorter ones.
    """
    start = 0
    for size in _BATCHES:
        while not (is_batch and size == length) and start + size <= length:
            yield slice(start, start + size)
            start += size


def is_start_known(cache: SizedCache[Any], messages: list[Fields]) -> bool:
    """Whether the cache may hold the start of a batch, as a shorter one."""
    sizes = [size for size in _BATCHES if size < len(messages)]
    return any(cache.get(key_of(messages[:size])) is not None for size in sizes)


def fields_of(messages: list[Any]) -> list[Fields]:
    """Return the fields of messages that are all dicts or all pydantic models.

    Raises:
        Irregular: If they are not, or one has fields that its class does not declare.
    """
    kinds = set(map(type, messages))
    if kinds == {dict}:
        return messages
    if all(map(is_data_model, kinds)) and not any(map(extras_of, messages)):
        return list(map(vars, messages))
    raise Irregular


def key_of(messages: list[Fields]) -> Hashable:
    """Return what to look messages up by: some texts of the first and the last, but no id."""
    texts: list[object] = [len(messages)]
    _add_texts(messages[0], texts, _KEY_DEPTH)
    if len(messages) > 1:
        _add_texts(messages[-1], texts, _KEY_DEPTH)
    return tuple(texts)


def _add_texts(fields: Any, texts: list[object], depth: int) -> None:
    if type(fields) is list:
        items, own_id = fields[:2], None
    elif len(fields) <= 2 * _KEY_WIDTH:
        items = fields.values()
        own_id = fields.get("id") if depth == _KEY_DEPTH else None
    else:
        return
    for item in items:
        kind = type(item)
        if kind is str:
            if item is not own_id:
                texts.append(item[-_KEY_LENGTH:])
        elif (kind is dict or kind is list) and item and depth and len(texts) < _KEY_WIDTH:
            _add_texts(item, texts, depth - 1)
