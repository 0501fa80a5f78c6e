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
        """No coroutine: the SDK awaits each in a task of its own, whose context no tool sees."""
        stop, steps = None, self._steps or steps_for_nested(name)
        try:
            if steps and hasattr(steps, name):
                _tell(steps, name, args, kwargs)
        except BaseException as error:
            stop = error
            if isinstance(error, HandoffViolation):
                note_tool_error(error)  # The SDK would hide it in the result of the tool around.
        due = []
        if steps and steps.due:
            due, steps.due = steps.due, []
        return self._then(stop, due, name, args, kwargs)

    async def _then(
        self, stop: BaseException | None, due: list[Any], name: str, args: Any, kwargs: Any
    ) -> None:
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


def _tell(steps: Steps, hook: str, args: Any, kwargs: Any) -> None:
    try:
        getattr(steps, hook)(*args, **kwargs)
    except Exception as error:
        steps.recording.add_fault(hook, error)


def setting(config: Any, name: str) -> Any:
    """A run's configuration is a `RunConfig`, a mapping or `None`."""
    return config.get(name) if isinstance(config, dict) else getattr(config, name, None)


def hearing_tool_errors(config: Any) -> Any:
    """`config` with a formatter, which alone is shown the exception behind a tool's error."""
    theirs = setting(config, "tool_error_formatter")

    async def formatter(failure: Any) -> Any:
        if error := getattr(failure, "error", None):
            note_tool_error(error)
        message = theirs(failure) if theirs else None
        return await message if inspect.isawaitable(message) else message

    if isinstance(config, RunConfig):
        return dataclasses.replace(config, tool_error_formatter=formatter)
    if isinstance(config, dict | None):
        return {**(config or {}), "tool_error_formatter": formatter}
    return config
