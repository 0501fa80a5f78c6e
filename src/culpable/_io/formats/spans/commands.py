"""LangGraph's `Command` and `Send`, as tracers write them down."""

import re
from typing import Any

from culpable._model import Json
from culpable._model.values.parsing import as_text, parsed

SEND = re.compile(r"Send\(node=['\"]([^'\"]+)")
_COMMAND_KEYS = {"graph", "update", "resume", "goto", "lg_name", "lc_direct_tool_output"}


def update_of(command: dict[str, Any]) -> Json:
    """A command's update, which older releases keep as a list of pairs."""
    update = command.get("update")
    if isinstance(update, list) and all(
        isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str) for pair in update
    ):
        return dict(update)
    return update


def commands_in(value: Json) -> list[dict[str, Any]]:
    """The commands that a node returned. It is empty unless `value` is one, or a list of them."""
    if isinstance(value, str) and value.startswith("Command("):
        value = parsed(f"[{value}]", reprs=True)
    elif not isinstance(value, list):
        value = [value]
    if not isinstance(value, list) or not all(map(_is_command, value)):
        return []
    if len(value) == 1 and len(value[0]) == 1:  # An update that only has a key called `goto`.
        return []
    return value


def _is_command(value: Json) -> bool:
    if not isinstance(value, dict):
        return False
    return ("goto" in value or "update" in value) and value.keys() <= _COMMAND_KEYS


def places_in(value: Json) -> list[str]:
    """The nodes that a router's result or a command's `goto` names."""
    if not isinstance(value, list):
        value = [value]
    places = []
    for each in value:
        if isinstance(each, dict):
            each = each.get("node")
        place = as_text(each)
        send = SEND.match(place or "")
        if send:
            places.append(send[1])
        elif place:
            places.append(place)
    return list(dict.fromkeys(places))
