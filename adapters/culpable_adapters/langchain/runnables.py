"""Records LangChain's runnables as steps."""

import functools
import re
from collections.abc import Iterable
from typing import Any, Self
from uuid import UUID

from langchain_core.runnables.retry import RunnableRetry

from culpable._adapt import Position, current, descends_from, is_plumbing_name
from culpable._adapt.specs import Spec
from culpable_adapters._guards import refuse_unheld
from culpable_adapters._specs import absorbable
from culpable_adapters.langchain.caller import UNKNOWN, Caller
from culpable_adapters.langchain.calls import (
    Calls,
    closing_a_step,
    guarded_callback,
    guarded_start,
    under_way,
)
from culpable_adapters.langchain.invocation import Invocation, running
from culpable_adapters.langchain.replies import note_unparsed

_PLUMBING = re.compile(
    r"Runnable(Sequence|Parallel|Each|Assign|Passthrough|Pick|Branch|WithFallbacks"
    r"|WithMessageHistory|Retry)\b"
)
_STAGE = re.compile(r"(?:seq|graph):step:\d+|map:key")
_STOCK = ("langchain", "langchain_core", "langchain_classic", "langchain_openai")
_UNSEEN = "unseen"  # `abatch` calls back from tasks. Its children's tags may show a sequence.
_STREAMED = {"input": ""}  # What a callback is given for an input that is yet to come.


class RunnableHandler(Calls):
    """Records runnables as steps. A subclass says how a run begins and ends."""

    ignore_chain = False
    records_chains = True

    def __deepcopy__(self, _memo: object) -> Self:
        return self

    def _begin_run(self, name: str, input: Any, event: dict[str, Any]) -> Position | None:
        """The position of a call that is in no run yet. `None` leaves it unrecorded."""
        raise NotImplementedError

    def _adjust(self, invocation: Invocation, caller: Caller, event: dict[str, Any]) -> None:
        """Let a subclass that knows more of a runnable change its step before that opens."""

    def _begin(
        self, name: str, spec: Spec | None, input: Any, event: dict[str, Any]
    ) -> Invocation | None:
        if self._is_taken(event, spec):
            return None
        run_id, parent = event["run_id"], self._parent_of(event)
        if parent is None:
            outer = current() or self._begin_run(name, input, event)
        elif parent.is_watched:
            return None
        elif parent.recording.off:
            outer = parent.here
        else:
            stage = _stage_in(event.get("tags") or ())
            if parent.arranges and (stage or parent.arranges != _UNSEEN):
                return self._keep(self._child_of(parent, run_id, spec, stage))
            outer = _position_in(parent)
        if outer is None:
            return None
        if outer.recording.off:
            spec = None
        return self._keep(Invocation(self, run_id, outer, spec))

    def _child_of(
        self, parent: Invocation, run_id: UUID, spec: Spec | None, stage: str | None
    ) -> Invocation:
        """The invocation of a call that LangChain's own `parent` has put in order."""
        if parent.arranges == "Each":
            stage = "each"  # They all run at once.
        elif parent.arranges == "WithFallbacks":
            stage = None  # Each follows the one that failed.
        here = parent.here if parent.spec is None else parent.inside()
        return Invocation(self, run_id, here, spec, parent, stage)

    def _parent_of(self, event: dict[str, Any]) -> Invocation | None:
        reported: Any = event.get("parent_run_id")
        # `with_fallbacks` calls each attempt as its own sibling, but in its own context.
        around = self._own(running())
        if around and around.arranges == "WithFallbacks" and around.parent_run_id == reported:
            return around
        return self._own(reported)

    def _ended(self, invocation: Invocation, output: Any, error: BaseException | None) -> None:
        super()._ended(invocation, output, error)
        if invocation.is_parser and output is None and isinstance(error, ValueError | None):
            note_unparsed(invocation.recording, invocation.input, error)

    def _is_named(self, runnable: Any, name: str, event: dict[str, Any]) -> bool:
        """Whether the user means a piece of plumbing as a step. The outermost names the run."""
        if name in self._specs.given and not isinstance(runnable, RunnableRetry):
            return True  # A retry goes by the name of what it retries.
        if runnable is None or descends_from(runnable, "Pregel"):
            return False
        is_inner = event.get("parent_run_id") in under_way or current() is not None
        return is_inner and (name != runnable.get_name() or name == vars(runnable).get("name"))

    @guarded_start
    def on_chain_start(self, serialized: Any, inputs: Any, **event: Any) -> None:
        parent = self._own(event.get("parent_run_id"))
        if parent and parent.is_watched:
            name = str(event.get("name"))
            why = "the graph is watched. Move it to the agents= of watch"
            refuse_unheld(name, self._specs.given.get(name), None, why)
            inner = self._keep(Invocation(self, event["run_id"], parent.here, None, parent))
            inner.is_watched = True
            return
        caller = Caller()
        if caller.recorder in (None, self):
            name = str(event.get("name") or (serialized or {}).get("name") or "runnable")
            self._start_chain(name, inputs, caller, event)

    def _start_chain(self, name: str, input: Any, caller: Caller, event: dict[str, Any]) -> None:
        kind: Any = type(caller.runnable)
        arranges = _arrangement(kind, name if caller.runnable is None else "")
        is_stock = _is_stock_part(caller)
        is_no_step = (
            "langsmith:hidden" in (event.get("tags") or ())
            or (is_stock and name not in self._specs.given)
            or (arranges and not self._is_named(caller.runnable, name, event))
        )
        callee = spec = None
        if not is_no_step:
            callee = absorbable(caller.function())
            spec = self._specs.find(name, "chain", callee, caller.source())
        if type(input) is dict and input == _STREAMED and not caller.waits:
            input = caller.streamed_input()
        invocation = self._begin(name, spec, input, event)
        if invocation is None:
            return

        invocation.callee, invocation.is_watched = callee, caller.is_watched
        if is_stock:
            arranges = arranges or "Stock"
            if is_no_step and not invocation.recording.off:
                invocation.spec_on_failure = self._specs.find(name, "chain")
        else:
            invocation.fields["wildcard"] = self._specs.wildcard
            if caller.runnable is None:
                arranges = arranges or _UNSEEN
        invocation.arranges = arranges
        _note_event(invocation, name, event)
        self._adjust(invocation, caller, event)
        if input is UNKNOWN:
            input = _awaited_input(invocation)
        self._start(invocation, input, caller)

    @closing_a_step
    @guarded_callback
    def on_chain_end(self, outputs: Any, *, run_id: UUID, **event: Any) -> None:
        invocation = self._own(run_id)
        if invocation is None:
            return
        if "inputs" in event and Caller().was_abandoned():
            self._on_error(GeneratorExit(), run_id=run_id)
            return
        if invocation.input is UNKNOWN:
            self._receive_late(invocation, event.get("inputs"))
        self._close(invocation, outputs, outputs)

    def _receive_late(self, invocation: Invocation, input: Any) -> None:
        """Give a streamed call its input, which is known only at its end."""
        self._admit(invocation, input)

    on_chain_error = Calls._on_error


def _note_event(invocation: Invocation, name: str, event: dict[str, Any]) -> None:
    """Set what a chain's name, tags and metadata say about it."""
    invocation.parent_run_id = event.get("parent_run_id")
    invocation.is_parser = "Parser" in name
    if "langgraph_node" in (event.get("metadata") or ()):
        is_nested = invocation.here.parent is not None
        invocation.fields["plumbing"] = is_plumbing_name(name, is_nested)
    if any(tag.startswith("condition:") for tag in event.get("tags") or ()):
        invocation.fields["kind"] = "router"


def _stage_in(tags: Iterable[str]) -> str | None:
    """A call's place in a sequence, a map or a graph, which LangChain gives as a tag."""
    for tag in tags:
        match = _STAGE.match(tag)
        if match:
            return match[0]
    return None


@functools.lru_cache(maxsize=256)
def _arrangement(kind: type, name: str) -> str | None:
    """Which of LangChain's ways to combine runnables this is, going by its class or its name."""
    names = [name, *(each.__name__.removesuffix("Base") for each in kind.__mro__)]
    if "Pregel" in names:
        return "Graph"
    for match in map(_PLUMBING.match, names):
        if match:
            return match[1]
    return None


def _is_stock_part(caller: Caller) -> bool:
    """Whether it is one of LangChain's own prompts, parsers or functions.

    Those only reshape a value, and as steps would take the blame of its writer.
    """
    runnable, function = caller.runnable, caller.function()
    if function is not None:
        code = getattr(function, "func", function)
    elif descends_from(runnable, "BasePromptTemplate", "BaseLLMOutputParser"):
        code = type(runnable)
    else:
        return False
    return str(getattr(code, "__module__", "")).partition(".")[0] in _STOCK


def _position_in(parent: Invocation) -> Position:
    """The position of `parent`'s code, which may be inside a decorated function by now."""
    inside, here = parent.inside(), current()
    if here is None or here.recording is not inside.recording:
        return inside
    step = here.parent
    while step is not None and step is not inside.parent:
        step = step.parent
    return here if step is inside.parent else inside


def _awaited_input(invocation: Invocation) -> Any:
    """Return what streams into a call, or `UNKNOWN`, in which case the call will be given it."""
    container = invocation.container
    if container is None:
        return UNKNOWN
    if container.arranges == "Sequence" and invocation.before:
        invocation.before[0].streams_to = invocation
        return invocation.before[0].output
    container.shares_input_with.append(invocation)
    return container.input
