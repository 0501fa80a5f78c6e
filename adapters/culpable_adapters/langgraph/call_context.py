"""Records what a graph's call was given beside its input, so that it can be run again."""

import dataclasses
import enum
from collections.abc import Mapping
from typing import Any

import pydantic

from culpable._adapt import Recording
from culpable._adapt.values import Json

# These say where one call stood, and would tie a rerun to it.
_OF_ONE_CALL = frozenset(
    {"thread_id", "checkpoint_id", "checkpoint_ns", "checkpoint_map", "run_id", "culpable_verdict"}
)


def call_context(recording: Recording, graph: Any, config: Any, context: object) -> Json:
    """Returns the value of `Run.context` for one call of `graph`.

    It has each of these keys that there is something for: `context`, the `configurable` of the
    call, and `bound`, the `configurable` of the graph itself.
    """
    found: dict[str, object] = {}
    if context is not None:
        found["context"] = _data_in(context)
    for key, source in (("configurable", config), ("bound", graph.config)):
        if own := users_configurable(source):
            found[key] = _data_in(own)
    return recording.snapshot(found) if found else {}


def users_configurable(config: Any) -> dict[str, Any]:
    """Returns the keys of a config's `configurable` that are the application's own."""
    configurable = config.get("configurable") if config else None
    if not configurable:
        return {}
    return {
        key: value
        for key, value in configurable.items()
        if key not in _OF_ONE_CALL and not str(key).startswith("__")
    }


def _data_in(context: object) -> object:
    """Returns a context's fields, with a placeholder for each live object, such as a client."""
    fields: Mapping[Any, object]
    if isinstance(context, dict):
        fields = context
    elif isinstance(context, pydantic.BaseModel):
        fields = vars(context)
    elif dataclasses.is_dataclass(context):
        fields = {
            each.name: getattr(context, each.name, None) for each in dataclasses.fields(context)
        }
    else:
        return _data_or_placeholder(context)
    return {name: _data_or_placeholder(value) for name, value in fields.items()}


def _data_or_placeholder(value: object) -> object:
    is_data = isinstance(value, dict | list | tuple | str | enum.Enum | pydantic.BaseModel)
    has_attributes = type(value).__dictoffset__ != 0
    if is_data or dataclasses.is_dataclass(value) or not has_attributes:
        return value
    return object()  # Its snapshot is a placeholder.
