"""`CallbackHandler`: any runnable as a run."""

import functools
import inspect
import re
import sys
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.runnables.retry import RunnableRetry

from culpable import Monitor, Run, Verdict
from culpable._adapt import Position, begin, current, lane_owner
from culpable._adapt.specs import Spec, specs_of
from culpable._adapt.values import descends_from, is_plumbing_name
from culpable_adapters._specs import absorbable
from culpable_adapters.langchain.caller import UNKNOWN, Caller
from culpable_adapters.langchain.calls import Calls, guarded, under_way
from culpable_adapters.langchain.invocation import (
    Invocation,
    running,
)
from culpable_adapters.langchain.parsers import note_unparsed
from culpable_adapters.langchain.pauses import Ending, may_resume
from culpable_adapters.langchain.root import Root

_PLUMBING = re.compile(
    r"Runnable(Sequence|Parallel|Each|Assign|Passthrough|Pick|Branch|WithFallbacks"
    r"|WithMessageHistory|Retry)\b"
)
_STAGE = re.compile(r"(?:seq|graph):step:\d+|map:key")
_STOCK = ("langchain", "langchain_core", "langchain_classic", "langchain_openai")
_UNSEEN = "unseen"  # `abatch` calls back from tasks. Its children's tags may show a sequence.
_STREAMED = {"input": ""}  # What a callback is given for an input that is yet to come.


class _VerdictSlot:
    """Holds the verdict for one thread or task, and for those that started it."""

    def __init__(self, outer: "_VerdictSlot | None") -> None:
        self.owner = lane_owner()
        self.outer = outer
        self.verdict: Verdict | None = None

    def fill(self, verdict: Verdict | None) -> None:
        slot: _VerdictSlot | None = self
        while slot:
            slot.verdict, slot = verdict, slot.outer


_slots: ContextVar["weakref.WeakKeyDictionary[CallbackHandler, _VerdictSlot] | None"] = ContextVar(
    "culpable_langchain_verdicts", default=None
)


class _Concluding:
    """A callback that may end a run: a coroutine where LangChain can await one, else plain.

    LangChain gives a coroutine from sync code a loop of its own and swallows what it raises, and
    calls a plain function on the application's loop, which judging must not block.
    """

    def __init__(self, callback: Callable[..., None]) -> None:
        def plain(handler: "CallbackHandler", *args: Any, run_id: UUID, **event: Any) -> None:
            try:
                callback(handler, *args, run_id=run_id, **event)
            finally:
                if ending := handler._endings.pop(run_id, None):
                    ending[0].fill(ending[1].verdict())

        async def awaited(
            handler: "CallbackHandler", *args: Any, run_id: UUID, **event: Any
        ) -> None:
            try:
                callback(handler, *args, run_id=run_id, **event)
            finally:
                if ending := handler._endings.pop(run_id, None):
                    ending[0].fill(await ending[1].averdict())

        self._plain, self._awaited = plain, awaited

    def __get__(self, handler: object, owner: type) -> Any:
        can_await = sys._getframe(1).f_code.co_flags & inspect.CO_COROUTINE
        return (self._awaited if can_await else self._plain).__get__(handler, owner)


class CallbackHandler(Calls):
    """Records each call of a runnable as a run: `chain.invoke(x, {"callbacks": [handler]})`.

    One handler serves any number of threads and tasks. Inside a run, it adds its steps to that.

    Args:
        monitor: Gives the verdicts. The default has no judge.
        agents: Specs by the name of a runnable, function, tool, retriever or model.
    """

    ignore_chain = False

    def __init__(self, monitor: Monitor | None = None, *, agents: object = None) -> None:
        if not isinstance(monitor, Monitor | None):
            raise TypeError(f"CallbackHandler takes a Monitor, not {type(monitor).__name__}")
        super().__init__({} if agents is None else specs_of(agents))
        self._monitor = monitor or Monitor()
        self._roots: dict[UUID, tuple[Root, _VerdictSlot]] = {}
        self._endings: dict[UUID, tuple[_VerdictSlot, Ending]] = {}
        self._anywhere = _VerdictSlot(None)

    @property
    def verdict(self) -> Verdict | None:
        """That of the last run that this thread or task began, else of the last run to end.

        `None` while that run goes on.
        """
        slots = _slots.get()
        return ((slots and slots.get(self)) or self._anywhere).verdict

    @property
    def run(self) -> Run | None:
        verdict = self.verdict
        return verdict.run if verdict else None

    def __deepcopy__(self, _memo: object) -> "CallbackHandler":
        return self

    def _begin(
        self, name: str, spec: Spec | None, input: Any, event: dict[str, Any]
    ) -> Invocation | None:
        run_id, tags = event["run_id"], event.get("tags") or ()
        if self._is_taken(event):
            return None
        parent = self._parent_of(event)
        if parent and parent.is_watched:
            return None
        if parent and parent.recording.off:
            return self._keep(Invocation(self, run_id, parent.here, None))
        stage = next((found[0] for tag in tags if (found := _STAGE.match(tag))), None)
        if parent and parent.arranges and (stage or parent.arranges != _UNSEEN):
            stage = {"Each": "each", "WithFallbacks": None}.get(parent.arranges, stage)
            here = parent.here if parent.spec is None else parent.inside()
            return self._keep(Invocation(self, run_id, here, spec, parent, stage))
        here = _within(parent) if parent else current() or self._begin_run(name, input, event)
        return self._keep(Invocation(self, run_id, here, None if here.recording.off else spec))

    def _parent_of(self, event: dict[str, Any]) -> Invocation | None:
        said: Any = event.get("parent_run_id")
        # `with_fallbacks` calls each attempt as its own sibling, but in its own context.
        around = self._own(running())
        if around and around.arranges == "WithFallbacks" and around.parent_run_id == said:
            return around
        return self._own(said)

    def _begin_run(self, name: str, input: Any, event: dict[str, Any]) -> Position:
        metadata = event.get("metadata") or {}
        live = begin(
            self._monitor,
            name,
            None if input is UNKNOWN else input,
            thread=metadata.get("thread_id") or metadata.get("session_id"),
            tags=event.get("tags") or (),
        )
        root = Root(live)
        if may_resume(input) and (input is not None or descends_from(Caller().runnable, "Pregel")):
            root.resume(input, self._specs.given)
        slots = weakref.WeakKeyDictionary(_slots.get() or {})
        slot = slots.get(self, self._anywhere)
        if slot is self._anywhere or slot.owner != lane_owner():
            slots[self] = slot = _VerdictSlot(slot)
            _slots.set(slots)
        slot.verdict = None
        self._roots[event["run_id"]] = root, slot
        return root.start()

    def _ended(self, invocation: Invocation, output: Any, error: BaseException | None) -> None:
        super()._ended(invocation, output, error)
        if invocation.is_parser and output is None and isinstance(error, ValueError | None):
            note_unparsed(invocation.recording, invocation.input, error)
        if found := self._roots.pop(invocation.run_id, None):
            root, slot = found
            root.note_end(invocation, output, error)
            self._endings[invocation.run_id] = slot, root.ending(error)
            self._specs.warn_of_misspellings(invocation.recording)

    def _is_named(self, runnable: Any, name: str, event: dict[str, Any]) -> bool:
        """Whether the user means a piece of plumbing as a step. The outermost names the run."""
        if name in self._specs.given and not isinstance(runnable, RunnableRetry):
            return True  # A retry goes by the name of what it retries.
        if runnable is None or descends_from(runnable, "Pregel"):
            return False
        is_inner = event.get("parent_run_id") in under_way or current() is not None
        return is_inner and (name != runnable.get_name() or name == vars(runnable).get("name"))

    @guarded
    def _on_chain_start(self, serialized: Any, input: Any, **event: Any) -> None:
        if (parent := self._own(event.get("parent_run_id"))) and parent.is_watched:
            inner = self._keep(Invocation(self, event["run_id"], parent.here, None, parent))
            inner.is_watched = True
            return
        caller, tags = Caller(), event.get("tags") or ()
        name = str(event.get("name") or (serialized or {}).get("name") or "runnable")
        kind: Any = type(caller.runnable)
        arranges = _arrangement(kind, name if caller.runnable is None else "")
        is_stock = _is_stock_part(caller)
        folded = (
            "langsmith:hidden" in tags
            or (is_stock and name not in self._specs.given)
            or (arranges and not self._is_named(caller.runnable, name, event))
        )
        if type(input) is dict and input == _STREAMED and not caller.waits:
            input = caller.streamed_input()
        callee = None if folded else absorbable(caller.function())
        spec = None if folded else self._specs.find(name, "chain", callee)
        if not (invocation := self._begin(name, spec, input, event)):
            return
        invocation.arranges, invocation.callee = arranges, callee
        invocation.fields["wildcard"] = None if is_stock else self._specs.wildcard
        invocation.parent_run_id = event.get("parent_run_id")
        if not arranges and (is_stock or caller.runnable is None):
            invocation.arranges = "Stock" if is_stock else _UNSEEN
        invocation.is_watched = caller.is_watched
        invocation.is_parser = "Parser" in name
        if folded and is_stock and not invocation.recording.off:
            invocation.spec_on_failure = self._specs.find(name, "chain")
        if "langgraph_node" in (event.get("metadata") or ()):
            is_nested = invocation.here.parent is not None
            invocation.fields["plumbing"] = is_plumbing_name(name, is_nested)
        if any(tag.startswith("condition:") for tag in tags):
            invocation.fields["kind"] = "router"
        self._start(invocation, _awaited_input(invocation) if input is UNKNOWN else input, caller)

    @guarded
    def _on_chain_end(self, output: Any, *, run_id: UUID, **event: Any) -> None:
        if not (invocation := self._own(run_id)):
            return
        if "inputs" in event and Caller().was_abandoned():
            self._on_error(GeneratorExit(), run_id=run_id)
            return
        if invocation.input is UNKNOWN:
            if run_id in self._roots:
                invocation.recording.set_input(event.get("inputs"))
            self._admit(invocation, event.get("inputs"))
        self._close(invocation, output, output)

    on_chain_start = _Concluding(_on_chain_start)
    on_chain_end = _Concluding(_on_chain_end)
    on_chat_model_start = _Concluding(Calls.on_chat_model_start)
    on_llm_start = _Concluding(Calls.on_llm_start)
    on_llm_end = _Concluding(Calls.on_llm_end)
    on_tool_start = _Concluding(Calls.on_tool_start)
    on_tool_end = _Concluding(Calls.on_tool_end)
    on_retriever_start = _Concluding(Calls.on_retriever_start)
    on_retriever_end = _Concluding(Calls.on_retriever_end)
    on_chain_error = on_llm_error = on_tool_error = on_retriever_error = _Concluding(
        Calls._on_error
    )


@functools.lru_cache(maxsize=256)
def _arrangement(kind: type, name: str) -> str | None:
    """Which of LangChain's ways to combine runnables this is, going by its class or its name."""
    names = [name, *(each.__name__.removesuffix("Base") for each in kind.__mro__)]
    if "Pregel" in names:
        return "Graph"
    return next((found[1] for found in map(_PLUMBING.match, names) if found), None)


def _is_stock_part(caller: Caller) -> bool:
    """LangChain's prompts and parsers only reshape a value, and would take its writer's blame."""
    runnable, function = caller.runnable, caller.function()
    if function is not None:
        code = getattr(function, "func", function)
    elif descends_from(runnable, "BasePromptTemplate", "BaseLLMOutputParser"):
        code = type(runnable)
    else:
        return False
    return str(getattr(code, "__module__", "")).partition(".")[0] in _STOCK


def _within(parent: Invocation) -> Position:
    """Where the code of `parent` stands, which may be inside a decorated function by now."""
    inside, here = parent.inside(), current()
    if here is None or here.recording is not inside.recording:
        return inside
    step = here.parent
    while step is not None and step is not inside.parent:
        step = step.parent
    return here if step is inside.parent else inside


def _awaited_input(invocation: Invocation) -> Any:
    """What streams into it, if that is complete. If not, it is passed on once it is."""
    container = invocation.container
    if container is None:
        return UNKNOWN
    if container.arranges == "Sequence" and invocation.before:
        invocation.before[0].streams_to = invocation
        return invocation.before[0].output
    container.shares_input_with.append(invocation)
    return container.input
