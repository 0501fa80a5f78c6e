"""Hooks that tell `Steps` what happens, and then the user's own hooks."""

import dataclasses
import functools
import inspect
from collections.abc import Awaitable
from typing import Any

from agents import RunConfig, RunHooks
from agents.lifecycle import RunHooksBase

from culpable import HandoffViolation
from culpable_adapters.openai_agents.steps import Steps, note_tool_error, steps_for_nested

_HOOKS = [name for name in vars(RunHooksBase) if name.startswith("on_")]


class Hooks(RunHooks[Any]):
    """The SDK's run hooks. Each event goes to the recorder, and then to the user's own hooks."""

    def __init__(self, steps: Steps | None = None, theirs: RunHooks[Any] | None = None) -> None:
        """Without `steps`, these serve any agent that runs as a tool."""
        self._steps, self._theirs = steps, theirs
        for name in _HOOKS:
            setattr(self, name, functools.partial(self._hook, name))

    def _hook(self, name: str, /, *args: Any, **kwargs: Any) -> Awaitable[None]:
        """Record an event now, and return the rest of the hook's work to be awaited.

        The SDK awaits each hook in a task of its own, whose context variables no tool would see.
        """
        steps = self._steps or steps_for_nested(name)
        stop = None
        due: list[Any] = []
        if steps:
            try:
                steps.tell(name, args, kwargs)
            except BaseException as error:
                stop = error
                if isinstance(error, HandoffViolation):
                    note_tool_error(error)  # The SDK would hide it in the outer tool's result.
            due, steps.agents.due = steps.agents.due, []

        async def rest() -> None:
            if stop:
                raise stop
            try:
                for guard_work in due:
                    await guard_work()
            except HandoffViolation as violation:
                note_tool_error(violation)
                raise
            if self._theirs is not None:
                await getattr(self._theirs, name)(*args, **kwargs)

        return rest()


def setting(config: Any, name: str) -> Any:
    """A field of a run's configuration, which is a `RunConfig`, a mapping or `None`."""
    if isinstance(config, dict):
        return config.get(name)
    return getattr(config, name, None)


def hearing_tool_errors(config: Any) -> Any:
    """`config` with a formatter, which alone is shown the exception behind a tool's error."""
    theirs = setting(config, "tool_error_formatter")

    async def formatter(failure: Any) -> Any:
        error = getattr(failure, "error", None)
        if error:
            note_tool_error(error)
        if not theirs:
            return None
        message = theirs(failure)
        if inspect.isawaitable(message):
            return await message
        return message

    if isinstance(config, RunConfig):
        return dataclasses.replace(config, tool_error_formatter=formatter)
    if isinstance(config, dict | None):
        return {**(config or {}), "tool_error_formatter": formatter}
    return config
