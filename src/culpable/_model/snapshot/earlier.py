"""The snapshots of messages that this process has taken, for use when equal messages come again.

Each turn of a thread brings its whole history, often as new objects from a checkpointer or the
caller. Messages are remembered one by one and in batches, and compared in passes that run in C.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from gc import get_referents
from itertools import chain, compress, repeat
from operator import attrgetter, is_
from typing import Any, NamedTuple, TypeAlias

from culpable._model.snapshot.cache import SizedCache
from culpable._model.snapshot.columns import Irregular, is_data_model
from culpable._model.snapshot.in_text import may_hold_secrets
from culpable._model.snapshot.texts import SHORT

_BATCHES = (48, 12, 1)
_KEY_DEPTH = 3
_KEY_WIDTH = 12
_KEY_LENGTH = 400
_BYTES_OF_AN_ITEM = 160  # In a snapshot, its spare and its outline, with any short text.
_CONTAINERS = frozenset({dict, list})

Fields: TypeAlias = dict[str, Any]
extras_of = attrgetter("__pydantic_extra__")


class _Outline(NamedTuple):
    """The types and the order of keys in some snapshots.

    `==` overlooks both: it takes `1` for `True`, and would run the application's own `__eq__`.
    """

    levels: list[tuple[list[type], list[bool]]]
    """For each depth, the type of each value and whether that is a container."""
    keys: list[Any]
    addresses: frozenset[int]
    """Those of the containers. One that the application holds is no copy."""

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
        if any(level) or not self.addresses.isdisjoint(map(id, containers)):
            return None
        return containers if _keys_in(messages, containers) == self.keys else None


def _outline_of(snapshots: list[Fields]) -> _Outline:
    levels = []
    containers: list[Any] = []
    level: list[Any] = snapshots
    while any(level):
        values = get_referents(*level)
        kinds = list(map(type, values))
        is_container = list(map(_CONTAINERS.__contains__, kinds))
        levels.append((kinds, is_container))
        level = list(compress(values, is_container))
        containers += level
    return _Outline(levels, _keys_in(snapshots, containers), frozenset(map(id, containers)))


def _keys_in(messages: list[Fields], containers: list[Any]) -> list[Any]:
    """Return the keys of each dict in turn. A list gives its items, which does no harm."""
    return list(chain(*messages, *filter(None, containers)))


@dataclass(slots=True)
class EarlierMessages:
    """The snapshots of some messages that needed no placeholder, and how much room they took."""

    snapshots: list[Fields]
    spares: list[Fields]
    """Copies that are never handed out. The application can reach the snapshots through a run."""
    outline: _Outline
    items: int
    characters: int
    spared_by: Hashable = None
    """Stands for the rules and secrets of the last redaction that found nothing in them."""

    @property
    def size(self) -> int:
        """About how many bytes it holds."""
        return self.items * _BYTES_OF_AN_ITEM + self.characters

    def is_intact(self) -> bool:
        return self.snapshots == self.spares


def find_earlier(
    cache: SizedCache[Any], key: Hashable, messages: list[Fields], containers: list[Any]
) -> EarlierMessages | None:
    """Return the snapshots of just these messages, if the cache holds them.

    Each dict and list within the messages is then added to `containers`.
    """
    earlier: EarlierMessages | None = cache.get(key)
    if earlier is None or any(map(is_, messages, earlier.snapshots)):
        return None
    within = earlier.outline.containers_in(messages)
    if within is None or not earlier.is_intact():
        return None
    if messages != earlier.spares:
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
    if len(ids) != len(earlier.spares) or set(map(type, ids)) != {str}:
        return None
    text = "\n".join(ids)
    if max(map(len, ids)) > SHORT or not text.isascii() or may_hold_secrets(text):
        return None
    spares, snapshots = _under(ids, earlier.spares), _under(ids, earlier.snapshots)
    if messages != spares:
        return None
    return EarlierMessages(snapshots, spares, earlier.outline, earlier.items, earlier.characters)


def _under(ids: list[str], messages: list[Fields]) -> list[Fields]:
    return [dict(message, id=new_id) for message, new_id in zip(messages, ids, strict=True)]


def remember(
    cache: SizedCache[Any],
    key: Hashable,
    messages: list[Fields],
    snapshots: list[Any],
    room: tuple[int, int],
) -> None:
    """Keep the snapshots of some messages, unless something was cut, redacted or converted.

    `room` is the number of items and of characters that they took.
    """
    if set(map(type, snapshots)) != {dict}:
        return
    outline = _outline_of(snapshots)
    if outline.containers_in(messages) is not None and messages == snapshots:
        earlier = EarlierMessages(snapshots, _spare(snapshots), outline, *room)
        cache.put(key, earlier, earlier.size)


def _spare(container: Any) -> Any:
    copy = container.copy()
    entries = copy.items() if type(copy) is dict else enumerate(copy)
    for at, item in entries:
        if type(item) in _CONTAINERS:
            copy[at] = _spare(item) if item else item.copy()
    return copy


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
