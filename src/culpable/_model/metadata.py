"""`Run.metadata`: the application's own keys, such as a customer or a release."""

import json
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

from culpable._model.record import Json
from culpable._model.values.marks import mark

_MOST_KEYS = 64
_LONGEST_KEY = 128
_LONGEST_VALUE = 512

_FRAMEWORKS_PREFIXES = ("__", "langgraph_", "ls_", "lc_", "checkpoint_", "culpable_")
_FRAMEWORKS_KEYS = frozenset({"thread_id", "run_id", "run_attempt", "usage_metadata"})


def applications_own(metadata: object) -> dict[Any, Any]:
    """Return a config's or a span's metadata without the keys that a framework put there."""
    if not isinstance(metadata, Mapping):
        return {}
    return {
        key: value
        for key, value in metadata.items()
        if key not in _FRAMEWORKS_KEYS and not str(key).startswith(_FRAMEWORKS_PREFIXES)
    }


def bounded(metadata: Mapping[Any, object], snapshot: Callable[[object], Json]) -> dict[str, Json]:
    """Return the first keys of `metadata`, with a snapshot of each value.

    A long value is replaced whole, since a part of a secret would no longer be recognised.
    """
    short_keys = (key for key in metadata if len(str(key)) <= _LONGEST_KEY)
    kept: dict[str, Json] = {}
    for key in islice(short_keys, _MOST_KEYS):
        kept |= snapshot({str(key): metadata[key]})
    for key, value in kept.items():
        if len(text_of(value)) > _LONGEST_VALUE:
            kept[key] = mark("cut", "too long for metadata")
    return kept


def text_of(value: Json) -> str:
    """Return a value as `--where` takes it: text as it is, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def pairs_in(metadata: Mapping[str, Json]) -> list[str]:
    """Return each key with its value, as `key=value`."""
    return [f"{key}={text_of(value)}" for key, value in metadata.items()]
