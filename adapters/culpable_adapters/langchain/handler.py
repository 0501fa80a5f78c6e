"""`CallbackHandler`: any runnable as a run."""

import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from culpable import Monitor, Run, Verdict
from culpable._adapt import Position, agents_of, begin, current, descends_from, lane_owner
from culpable._adapt.specs import Spec, specs_of
from culpable_adapters._guards import any_requires, refuse_guards_of
from culpable_adapters.langchain.caller import UNKNOWN, Caller
from culpable_adapters.langchain.calls import Calls, SyncOrAsync
from culpable_adapters.langchain.invocation import Invocation
from culpable_adapters.langchain.root import Ending, Root, may_resume
from culpable_adapters.langchain.runnables import RunnableHandler
from culpable_adapters.langchain.unreported import UntakenTools, has_guards, hear_every_tool


class _VerdictSlot:
    """Holds the verdict for one thread or task, and for those that started it."""

    def __init__(self, outer: "_VerdictSlot | None") -> None:
        self.owner = lane_owner()
        self.outer = outer
        self.verdict: Verdict | None = None

    def fill(self, verdict: Verdict | None) -> None:
        slot: _VerdictSlot | None = self
        while slot:
            slot.verdict = verdict
            slot = slot.outer


_slots: ContextVar["weakref.WeakKeyDictionary[CallbackHandler, _VerdictSlot] | None"] = ContextVar(
    "culpable_langchain_verdicts", default=None
)


class _Concluding(SyncOrAsync):
    """Wraps a callback that may end a run, so that the verdict is worked out after it.

    On an event loop the verdict is awaited, since it may wait for a judge or the disk.
    """

    def __init__(self, given: Callable[..., None] | SyncOrAsync) -> None:
        callback = given.plain if isinstance(given, SyncOrAsync) else given

        def plain(handler: "CallbackHandler", *args: Any, run_id: UUID, **event: Any) -> None:
            try:
                callback(handler, *args, run_id=run_id, **event)
            finally:
                if run_id in handler._endings:
                    slot, ending = handler._endings.pop(run_id)
                    slot.fill(ending.verdict())

        async def awaited(
            handler: "CallbackHandler", *args: Any, run_id: UUID, **event: Any
        ) -> None:
            try:
                if isinstance(given, SyncOrAsync):
                    await given.awaited(handler, *args, run_id=run_id, **event)
                else:
                    callback(handler, *args, run_id=run_id, **event)
            finally:
                if run_id in handler._endings:
                    slot, ending = handler._endings.pop(run_id)
                    slot.fill(await ending.averdict())

        super().__init__(plain, awaited)


class CallbackHandler(RunnableHandler):
    """Records each call of a runnable as a run: `chain.invoke(x, {"callbacks": [handler]})`.

    One handler serves any number of threads and tasks. Inside a run, it adds its steps to that.

    Args:
        monitor: Gives the verdicts. The default has no judge.
        agents: Specs by the name of a runnable, function, tool, retriever or model. A name that
            looks misspelt is logged and not refused, since a handler cannot see the whole chain in
            advance.

    Example:
        handler = CallbackHandler(Monitor())
        chain.invoke("Where is my order?", {"callbacks": [handler]})
        print(handler.verdict.status)

    Steps:
        A step is named after its function, class, tool or model, and a `run_name` replaces any of
        these but a tool's. A condition of a `RunnableBranch` is a router, and a retriever is a tool
        with `effects=False`. LangChain's own prompts and parsers are steps only if they raise or
        `agents` names them. The config's `tags`, and a `thread_id` or `session_id` in its
        `metadata`, become the run's.

        An MCP tool's output is its structured content, or else its text, parsed if it is JSON. A
        tool that returns a `Command` has the update as its output. An error that a tool handled is
        still that step's `error`.

        Importing this module registers one configure hook with LangChain, so that a replay can stop
        a tool that is called without the handler.

    Streams:
        A stream gets its verdict when it ends. If its reader leaves early, the run is `cancelled`
        and the partial output is not checked. In strict mode a contract is checked once the value
        is complete, so a streaming consumer may already have had some chunks.
    """

    def __init__(self, monitor: Monitor | None = None, *, agents: object = None) -> None:
        if not isinstance(monitor, Monitor | None):
            raise TypeError(f"CallbackHandler takes a Monitor, not {type(monitor).__name__}")
        super().__init__({} if agents is None else specs_of(agents))
        self._monitor = monitor or Monitor()
        self._has_requires |= any_requires(agents_of(self._monitor))
        self._untaken_tools = UntakenTools(self._specs.given)
        self._roots: dict[UUID, tuple[Root, _VerdictSlot]] = {}
        self._endings: dict[UUID, tuple[_VerdictSlot, Ending]] = {}
        self._anywhere = _VerdictSlot(None)

    @property
    def verdict(self) -> Verdict | None:
        """The verdict on the last run that this thread or task began, or else on the last to end.

        It is `None` while that run goes on.
        """
        slots = _slots.get()
        if slots and self in slots:
            return slots[self].verdict
        return self._anywhere.verdict

    @property
    def run(self) -> Run | None:
        """The run that `verdict` is about, or `None` while that run goes on."""
        verdict = self.verdict
        return verdict.run if verdict else None

    def _begin(
        self, name: str, spec: Spec | None, input: Any, event: dict[str, Any]
    ) -> Invocation | None:
        here = current() if self._has_requires else None
        if here:
            refuse_guards_of(self._monitor, here.recording)
        return super()._begin(name, spec, input, event)

    def _begin_run(self, name: str, input: Any, event: dict[str, Any]) -> Position:
        metadata = event.get("metadata") or {}
        live = begin(
            self._monitor,
            name,
            None if input is UNKNOWN else input,
            thread=metadata.get("thread_id") or metadata.get("session_id"),
            tags=event.get("tags") or (),
            metadata=metadata,
        )
        if has_guards(live.recording, self._specs.given):
            hear_every_tool(live.recording, None, self._untaken_tools)
        root = Root(live)
        # Any runnable may be given `None`, but only a graph takes that as an order to resume.
        if may_resume(input) and (input is not None or descends_from(Caller().runnable, "Pregel")):
            root.resume(input, self._specs.given)
        slot = self._own_slot()
        slot.verdict = None
        self._roots[event["run_id"]] = root, slot
        return root.start()

    def _own_slot(self) -> _VerdictSlot:
        """Return the slot of this thread or task, which is made at its first run."""
        slots = weakref.WeakKeyDictionary(_slots.get() or {})
        slot = slots.get(self, self._anywhere)
        if slot is self._anywhere or slot.owner != lane_owner():
            slots[self] = slot = _VerdictSlot(slot)
            _slots.set(slots)
        return slot

    def _receive_late(self, invocation: Invocation, input: Any) -> None:
        if invocation.run_id in self._roots:
            invocation.recording.set_input(input)
        super()._receive_late(invocation, input)

    def _ended(self, invocation: Invocation, output: Any, error: BaseException | None) -> None:
        super()._ended(invocation, output, error)
        if invocation.run_id in self._roots:
            root, slot = self._roots.pop(invocation.run_id)
            root.note_end(invocation, output, error)
            self._endings[invocation.run_id] = slot, root.ending(error)
            self._specs.warn_of_misspellings(invocation.recording)

    on_chain_start = _Concluding(RunnableHandler.on_chain_start)
    on_chain_end = _Concluding(RunnableHandler.on_chain_end)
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
