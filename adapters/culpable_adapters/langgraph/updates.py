"""Splits what a node or a router returned into a state update and destinations."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from langgraph.func import entrypoint
from langgraph.types import Command, Send
from pydantic import BaseModel

from culpable_adapters.langgraph.internals import pregel


def update_and_goto(returned: Any) -> tuple[Any, tuple[str, ...]]:
    """The update in what a node returned, and the nodes that it sends the run to."""
    if type(returned) is dict or returned is None:
        return returned, ()
    if isinstance(returned, Command):
        return _update_in(returned), names_of(listed(returned.goto))
    if isinstance(returned, Send):
        return None, (returned.node,)
    if isinstance(returned, entrypoint.final):
        return returned.value, ()
    if commands_in(returned):
        updates, gotos = zip(*map(update_and_goto, returned), strict=True)
        return _merged(updates), names_of(name for goto in gotos for name in goto)
    return returned, ()


def commands_in(returned: Any) -> list[Command[Any]]:
    return [each for each in listed(returned) if isinstance(each, Command)]


def listed(value: Any) -> list[Any] | tuple[Any, ...]:
    return value if isinstance(value, list | tuple) else (value,)


def names_of(destinations: Iterable[Any]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_name_of, destinations)))


def destinations_of(answer: Any, ends: dict[Any, str] | None) -> tuple[str, ...]:
    """The nodes that a router's answer leads to, by its edge's path map."""
    if type(answer) is str:
        return (_name_of(ends.get(answer, answer)) if ends else answer,)
    chosen = listed(answer)
    if ends:
        chosen = [ends.get(each, each) if _is_label(each) else each for each in chosen]
    return names_of(chosen)


def _is_label(value: Any) -> bool:
    return type(value).__hash__ is not None and not hasattr(value, "arg")


def _name_of(destination: Any) -> str:
    if isinstance(destination, Send):
        destination = destination.node
    if isinstance(destination, str):
        return str.__str__(destination)  # The value of an enum's member, and not its name.
    return str(destination)


def has_send(answer: Any) -> bool:
    """Whether a router's answer hands data to a node, and does not just name it."""
    return type(answer) is not str and any(isinstance(each, Send) for each in listed(answer))


def choice_in(returned: Any) -> Any:
    """A router's answer, with each `Send` as data."""
    if isinstance(returned, Send):
        return {"node": returned.node, "arg": returned.arg}
    if isinstance(returned, list | tuple):
        return [choice_in(each) for each in returned]
    return returned


def keys_in(update: Any) -> Iterable[Any]:
    """The keys that an update means to write."""
    if isinstance(update, dict):
        return update
    if isinstance(update, BaseModel):
        return sorted(update.model_fields_set)
    if dataclasses.is_dataclass(update):
        return [field.name for field in dataclasses.fields(update)]
    return ()


def has_key(state: Any, key: Any) -> bool:
    return isinstance(state, dict) and key in state


def _update_in(command: Command[Any]) -> Any:
    if isinstance(command.update, list | tuple):
        pairs = pregel.pairs_in(command)
        if all(key != pregel.ROOT for key, _ in pairs):
            return _merged({key: value} for key, value in pairs)
    return command.update


def _merged(updates: Iterable[Any]) -> dict[str, Any]:
    whole: dict[str, Any] = {}
    for update in updates:
        for key in keys_in(update):
            value = update[key] if isinstance(update, dict) else getattr(update, key)
            if isinstance(whole.get(key), list) and isinstance(value, list):
                value = whole[key] + value
            whole[key] = value
    return whole
