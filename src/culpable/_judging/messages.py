"""Chat messages in recorded data, without the bookkeeping that says nothing about the work."""

import hashlib
import json

from culpable._model.record import Json

_TYPES = frozenset({"human", "ai", "system", "tool", "function", "chat", "AIMessageChunk"})
_BOOKKEEPING = frozenset({"id", "response_metadata", "usage_metadata"})


def is_message(value: Json) -> bool:
    """Whether `value` is the snapshot of a LangChain message."""
    return (
        isinstance(value, dict)
        and "content" in value
        and isinstance(value.get("type"), str)
        and value["type"] in _TYPES
    )


def without_metadata(value: Json) -> Json:
    """`value`, with ids, token counts and empty fields left out of its LangChain messages."""
    if isinstance(value, list | tuple):
        return [without_metadata(item) for item in value]
    if not isinstance(value, dict):
        return value
    if not is_message(value):
        return {key: without_metadata(item) for key, item in value.items()}
    kept = {"type": value["type"]}
    kept |= {key: item for key, item in value.items() if item and key not in _BOOKKEEPING}
    if not kept.get("tool_calls"):
        kept["content"] = value["content"]  # An empty reply is worth seeing.
    return kept


def fingerprint(value: Json) -> str:
    """Equal for data that differs at most in the ids and counts which messages get on each run."""
    return hashlib.sha256(json.dumps(without_metadata(value), sort_keys=True).encode()).hexdigest()
