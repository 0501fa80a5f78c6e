"""The one place that loads entry points, through which the core reaches its adapters."""

from typing import Any

from culpable._model.errors import InputError
from culpable._model.text import one_line, unknown_name


def load(group: str, name: str) -> Any:
    """The object registered as `name` under `culpable.<group>s`."""
    from importlib.metadata import entry_points  # Slow to import, and most programs never need it.

    found = entry_points(group=f"culpable.{group}s")
    if name not in found.names:
        raise InputError(unknown_name(group, name, found.names, "is installed"))
    return found[name].load()


def judge_named(spec: str) -> Any:
    """The judge for `name` or `name:model`."""
    name, _, model = spec.partition(":")
    try:
        factory = load("judge", name)
    except InputError as error:
        message = str(error)
        if not model:
            message += f". For a model on an OpenAI-compatible server, write 'openai:{name}'"
        raise InputError(one_line(message)) from None
    try:
        return factory(model) if model else factory()
    except TypeError as error:
        if model:
            raise
        raise InputError(f"The judge {name!r} needs a model: write '{name}:<model>'") from error
