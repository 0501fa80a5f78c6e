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
    if isinstance(value, str) and value.startswith("Command("):
        value = parsed(f"[{value}]", reprs=True)
    elif not isinstance(value, list):
        value = [value]
    is_command = (
        isinstance(each, dict) and {"goto", "update"} & each.keys() and each.keys() <= _COMMAND_KEYS
        for each in value
    )
    # An update that only has a key called `goto` is no command.
    is_update = len(value) == 1 and isinstance(value[0], dict) and len(value[0]) == 1
    return value if isinstance(value, list) and all(is_command) and not is_update else []


def places_in(value: Json) -> list[str]:
    if not isinstance(value, list):
        value = [value]
    places = []
    for each in value:
        if isinstance(each, dict):
            each = each.get("node")
        if place := as_text(each):
            send = SEND.match(place)
            places.append(send[1] if send else place)
    return list(dict.fromkeys(places))
