"""Hears of the tool calls that carry no handler of ours, so that no replay or guard misses one.

A tool that is called by `run`, or with callbacks of its own, inherits no handler from its caller.
LangChain adds one to any call through a configure hook, which is how its own tracers get there.
"""

import sys
import weakref
from collections.abc import Mapping
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from culpable._adapt import OpenStep, Position, Recording, current, note_outside_call
from culpable._adapt.specs import Spec, callee_of
from culpable_adapters._specs import Specs
from culpable_adapters.langchain.caller import Caller, beyond_manager
from culpable_adapters.langchain.calls import Calls


class UntakenTools(Calls):
    """Makes a step of each tool call that no other handler has taken."""

    ignore_llm = ignore_chat_model = ignore_retriever = True

    @property
    def given(self) -> Mapping[str, Spec]:
        return self._specs.given


_guarded_runs: "weakref.WeakKeyDictionary[Recording, dict[int | None, UntakenTools]]" = (
    weakref.WeakKeyDictionary()
)
"""For each run, the handler within each step, by its index. `None` stands for the whole run."""


def has_guards(recording: Recording, specs: Mapping[str, Spec]) -> bool:
    """Whether `specs`, or those of the run's monitor, have a guard."""
    given = list(specs.values())
    if recording.overlay:
        given += recording.overlay.agents.values()
    return any(spec.is_guarded for spec in given)


def hear_every_tool(recording: Recording, step: OpenStep | None, handler: UntakenTools) -> None:
    """Have `handler` told of every tool call within `step`, or else within the whole run."""
    _guarded_runs.setdefault(recording, {})[step.record.index if step else None] = handler


def guarding_handler(here: Position) -> UntakenTools | None:
    """The innermost handler that hears every tool call at a position."""
    handlers = _guarded_runs.get(here.recording) if _guarded_runs else None
    if not handlers:
        return None
    step = here.parent
    while step and step.record.index not in handlers:
        step = step.parent
    return handlers.get(step.record.index if step else None)


class _OutsideTools(BaseCallbackHandler):
    """Notes the name and the time of a tool call that is in no run."""

    run_inline = True

    def __init__(self) -> None:
        self._specs = Specs({})

    def on_tool_start(self, serialized: Any, input_str: str, **event: Any) -> None:
        name = str((serialized or {}).get("name") or "tool")
        note_outside_call(self._specs.find(name, "tool", callee_of(Caller().function())))


class _Hook:
    """Stands for the context variable of a configure hook. Its value follows from the position."""

    def __init__(self) -> None:
        self._replayed, self._outside = UntakenTools(), _OutsideTools()

    def get(self) -> BaseCallbackHandler | None:
        here = current()
        if here is None:
            is_for_a_tool = beyond_manager(sys._getframe(1), "langchain_core.tools.base")
            return self._outside if is_for_a_tool else None
        handler = guarding_handler(here)
        if handler is None and here.recording.replay:
            return self._replayed
        return handler


def listen() -> None:
    """Register the hook with LangChain, for the rest of the process."""
    hook: Any = _Hook()
    register_configure_hook(hook, inheritable=False)
