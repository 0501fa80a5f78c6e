"""The snapshots of messages that this process has taken, for use when an equal message comes again.

Each turn of a thread brings its whole history, often as new objects from a checkpointer or the
caller. Comparing a message with its earlier snapshot is far cheaper than searching it for secrets.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from culpable._model.record import Json, copy_of
from culpable._model.snapshot.cache import SizedCache
from culpable._model.snapshot.columns import is_data_model
from culpable._model.snapshot.texts import is_plain

_KEY_DEPTH = 3
_KEY_WIDTH = 12
_BYTES_OF_AN_ITEM = 160  # In a snapshot and its spare, with any short text.


@dataclass(slots=True)
class EarlierMessage:
    """The snapshot of a message that needed no placeholder, and how much room that took."""

    snapshot: dict[str, Json]
    spare: dict[str, Json]
    """A copy that is never handed out. The application can reach the snapshot through a run."""
    items: int
    characters: int
    spared_by: Hashable = None
    """Stands for the rules and secrets of the last redaction that found nothing in it."""

    @property
    def size(self) -> int:
        """About how many bytes it holds."""
        return self.items * _BYTES_OF_AN_ITEM + self.characters


def find_earlier(
    cache: SizedCache[Any], fields: dict[str, Any], containers: list[Any]
) -> EarlierMessage | None:
    """Return the earlier message that has just these fields, if the cache holds one.

    Each dict and list within the fields is added to `containers`.
    """
    earlier: EarlierMessage | None = cache.get(key_of(fields))
    if earlier is None:
        earlier = _under_another_id(cache, fields)
    if earlier is None or not _is_copy(earlier.snapshot, fields, containers):
        return None
    return earlier if earlier.snapshot == earlier.spare else None


def _under_another_id(cache: SizedCache[Any], fields: dict[str, Any]) -> EarlierMessage | None:
    """LangGraph gives each message a new id in each turn if the caller sends it as a dict."""
    new_id = fields.get("id")
    if type(new_id) is not str or not is_plain(new_id):
        return None
    alike: EarlierMessage | None = cache.get(_texts_in(fields))
    if alike is None:
        return None
    change = {"id": new_id}
    earlier = EarlierMessage(
        alike.snapshot | change, alike.spare | change, alike.items, alike.characters
    )
    cache.put((new_id,), earlier, earlier.size)
    return earlier


def remember(
    cache: SizedCache[Any], fields: dict[str, Any], snapshot: Json, items: int, characters: int
) -> None:
    """Keep a message's snapshot, unless something in it was cut, redacted or converted."""
    if type(snapshot) is dict and _is_copy(snapshot, fields, []):
        earlier = EarlierMessage(snapshot, copy_of(snapshot), items, characters)
        for key in {key_of(snapshot), _texts_in(snapshot)}:
            cache.put(key, earlier, earlier.size)


def is_message(value: Any) -> bool:
    """Whether a value is likely to be a chat message. A wrong guess costs only time."""
    if type(value) is dict:
        return "role" in value or "call_id" in value or "tool_call_id" in value
    kind: Any = type(value)
    try:
        return is_data_model(kind) and "content" in kind.__pydantic_fields__
    except Exception:  # Its metaclass is the application's.
        return False


def key_of(fields: dict[str, Any]) -> Hashable:
    """Return what to look a message up by: its id, or else its first few texts."""
    message_id = fields.get("id")
    if type(message_id) is str:
        return (message_id,)
    return _texts_in(fields)


def _texts_in(fields: dict[str, Any]) -> tuple[str, ...]:
    """Return the first few texts of a message, without its id."""
    texts: list[str] = []
    _add_texts(fields, texts, _KEY_DEPTH)
    message_id = fields.get("id")
    if type(message_id) is str and message_id in texts:
        texts.remove(message_id)
    return tuple(texts)


def _add_texts(container: Any, texts: list[str], depth: int) -> None:
    if type(container) is dict:
        if len(container) > 2 * _KEY_WIDTH:
            return
        items = container.values()
    else:
        items = container[:2]
    for item in items:
        kind = type(item)
        if kind is str:
            texts.append(item)
        elif (kind is dict or kind is list) and item and depth and len(texts) < _KEY_WIDTH:
            _add_texts(item, texts, depth - 1)


def _is_copy(copy: Any, live: Any, containers: list[Any]) -> bool:
    """Whether two dicts, or two lists, have the same items in the same order, and share no part.

    `==` would take `1` for `True`, and would run the `__eq__` of the application's objects.
    """
    if len(copy) != len(live) or copy is live:
        return False
    if type(copy) is dict:
        if list(copy) != list(live):
            return False
        copy, live = copy.values(), live.values()
    for known, item in zip(copy, live):  # noqa: B905 (`strict` would double the cost of the call)
        kind = type(item)
        if kind is not type(known):
            return False
        if kind is dict or kind is list:
            containers.append(item)
            if known is item or ((known or item) and not _is_copy(known, item, containers)):
                return False
        elif known != item or (kind is float and str(known) != str(item)):  # As in `-0.0`.
            return False
    return True
