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

from culpable._adapt import Recording, Spec, callee_of, current, note_outside_call
from culpable_adapters._specs import Specs
from culpable_adapters.langchain.caller import Caller, beyond_manager
from culpable_adapters.langchain.calls import Calls


class _UntakenTools(Calls):
    """Makes a step of each tool call that no other handler has taken."""

    ignore_llm = ignore_chat_model = ignore_retriever = True


_guarded_runs: "weakref.WeakKeyDictionary[Recording, _UntakenTools]" = weakref.WeakKeyDictionary()


def hear_every_tool(recording: Recording, specs: Mapping[str, Spec]) -> None:
    """Follow all of a run's tool calls from now on, if `specs` or its monitor's have a guard."""
    if recording in _guarded_runs:
        return
    given = list(specs.values())
    if recording.overlay:
        given += recording.overlay.agents.values()
    if any(spec.is_guarded for spec in given):
        _guarded_runs[recording] = _UntakenTools(specs)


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
        self._replayed, self._outside = _UntakenTools(), _OutsideTools()

    def get(self) -> BaseCallbackHandler | None:
        here = current()
        if here is None:
            is_for_a_tool = beyond_manager(sys._getframe(1), "langchain_core.tools.base")
            return self._outside if is_for_a_tool else None
        if _guarded_runs and here.recording in _guarded_runs:
            return _guarded_runs[here.recording]
        return self._replayed if here.recording.replay else None


def listen() -> None:
    """Register the hook with LangChain, for the rest of the process."""
    hook: Any = _Hook()
    register_configure_hook(hook, inheritable=False)
