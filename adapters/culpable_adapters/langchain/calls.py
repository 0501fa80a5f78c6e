"""LangChain's model, tool and retriever calls as steps of the run that is under way."""

import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar, cast
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.outputs import LLMResult
from langchain_core.tools import ToolException

from culpable import HandoffViolation
from culpable._adapt import (
    Recording,
    RepeatedAction,
    RuleViolation,
    content_of_result,
    current,
    descends_from,
    ending_of,
    goto_of,
    without_metadata,
)
from culpable._adapt.specs import Callee, Spec
from culpable_adapters._guards import add_fault_or_stop, any_requires, refuse_unheld
from culpable_adapters._model_call import recorded_above, refuse_hosted_mcp
from culpable_adapters._specs import Specs, absorbable, input_for
from culpable_adapters._steering import Answered, Unsteerable, substitute
from culpable_adapters.langchain.caller import UNKNOWN, Caller, is_from_tool_schema
from culpable_adapters.langchain.invocation import Invocation
from culpable_adapters.langchain.refusals import ToolCall
from culpable_adapters.langchain.replies import (
    finish_reason_of,
    reply_in,
    request_in,
    tokens_in,
    tools_in,
)

F = TypeVar("F", bound=Callable[..., None])

under_way: dict[UUID, Invocation] = {}
"""Shared by all handlers, so that a call which two of them hear of is one step."""

CALL = "a LangChain call"
"""What a gap says was not recorded, after a fault of ours."""
_SWEEP_EVERY = 4096
_failed_models: weakref.WeakKeyDictionary[Any, dict[Any, int]] = weakref.WeakKeyDictionary()
"""For each recording, the model call that last failed within each step."""


def guarded_callback(callback: F) -> F:
    """Decorate a callback, so that a fault of ours becomes a gap in the run that it is for.

    One handler serves many runs, so it has no `recording` for `culpable._adapt.guarded` to use.
    """

    @functools.wraps(callback)
    def guard(self: "Calls", *args: Any, run_id: UUID, **kwargs: Any) -> None:
        try:
            callback(self, *args, run_id=run_id, **kwargs)
        except HandoffViolation:
            raise
        except Exception as error:
            recording = _recording_of(run_id, kwargs)
            if recording:
                recording.add_fault(CALL, error)
            unended = self._own(run_id)
            if unended and callback.__name__.endswith("_end"):
                unended.fail(GeneratorExit())
                self._ended(unended, None, None)

    return guard  # type: ignore[return-value]


def guarded_start(callback: F) -> F:
    """Do as `guarded_callback` does for a call that may act, but stop it if it may have a guard."""

    @functools.wraps(callback)
    def guard(self: "Calls", *args: Any, run_id: UUID, **kwargs: Any) -> None:
        try:
            callback(self, *args, run_id=run_id, **kwargs)
        except HandoffViolation:
            raise
        except Exception as error:
            begun = self._own(run_id)
            # A decorated tool leaves its `requires` to the step that was being opened.
            has_requires = self._has_requires or bool(begun and begun.spec and begun.spec.requires)
            try:
                add_fault_or_stop(_recording_of(run_id, kwargs), CALL, error, has_requires)
            except HandoffViolation as violation:
                if begun:  # LangChain sends no end after a callback raised.
                    begun.fail(GeneratorExit())
                    self._ended(begun, None, violation)
                raise

    return guard  # type: ignore[return-value]


def _recording_of(run_id: UUID, event: dict[str, Any]) -> Recording | None:
    """The run that a callback is for."""
    known = under_way.get(run_id) or under_way.get(event.get("parent_run_id") or run_id)
    here = known.here if known else current()
    return here.recording if here else None


class SyncOrAsync:
    """A callback that is a coroutine where LangChain can await one, and is plain elsewhere.

    LangChain gives a coroutine from sync code a loop of its own and swallows what it raises, and
    calls a plain function on the application's loop, which a check or a judge must not block.
    """

    def __init__(self, plain: Callable[..., None], awaited: Callable[..., Any]) -> None:
        self.plain, self.awaited = plain, awaited

    def __get__(self, handler: object, owner: type) -> Any:
        if handler is None:
            return self
        can_await = sys._getframe(1).f_code.co_flags & inspect.CO_COROUTINE
        return (self.awaited if can_await else self.plain).__get__(handler, owner)


def closing_a_step(callback: Callable[..., None]) -> Any:
    """Decorate a callback, so that on an event loop the step's checks are awaited after it."""

    async def awaited(self: "Calls", *args: Any, run_id: UUID, **event: Any) -> None:
        invocation = self._own(run_id)
        step = invocation.step if invocation else None
        if step:
            step.is_awaited = True
        callback(self, *args, run_id=run_id, **event)
        if step and step.guard:
            await step.acheck_output()

    return SyncOrAsync(callback, awaited)


class Calls(BaseCallbackHandler):
    """Records model, tool and retriever calls. Outside a run it does nothing.

    It holds no state of a run, so one handler serves them all.
    """

    raise_error = True
    run_inline = True
    ignore_chain = True
    ignore_retry = True
    ignore_custom_event = True
    records_chains = False

    def __init__(self, specs: Mapping[str, Spec] | None = None) -> None:
        self._specs = Specs(specs or {})
        self._has_requires = any_requires(self._specs.given)
        self._begun = 0

    def _begin(
        self, name: str, spec: Spec | None, input: Any, event: dict[str, Any]
    ) -> Invocation | None:
        """The invocation for a starting callback's `event`, unless it is not ours to record."""
        here = current()
        if here is None or here.recording.off or self._is_taken(event, spec):
            return None
        return self._keep(Invocation(self, event["run_id"], here, spec))

    def _is_taken(self, event: dict[str, Any], spec: Spec | None) -> bool:
        """Whether another handler of ours records the call, or is about to."""
        if event["run_id"] in under_way:
            return True
        if self._has_requires and spec and spec.requires:
            return False
        parent = under_way.get(event.get("parent_run_id"))  # type: ignore[arg-type]
        if parent is None or parent.owner is self or parent.is_watched:
            return False
        # A handler that records chains knows better where a call within one stands.
        return getattr(parent.owner, "records_chains", False)

    def _keep(self, invocation: Invocation) -> Invocation:
        under_way[invocation.run_id] = invocation
        self._begun += 1
        if len(under_way) >= _SWEEP_EVERY and not self._begun % _SWEEP_EVERY:
            for run_id, kept in under_way.copy().items():  # Some cancelled calls never report.
                if kept.recording.over:
                    under_way.pop(run_id, None)
        return invocation

    def _own(self, run_id: Any) -> Invocation | None:
        """The call with this id, if this handler records it."""
        invocation = under_way.get(run_id)
        if invocation and invocation.owner is self:
            return invocation
        return None

    def _ended(self, invocation: Invocation, output: Any, error: BaseException | None) -> None:
        under_way.pop(invocation.run_id, None)

    def _start(self, invocation: Invocation, input: Any, caller: Caller | None = None) -> None:
        invocation.lead_here(current(), caller is not None and caller.waits)
        self._admit(invocation, input)

    def _admit(self, invocation: Invocation, input: Any) -> None:
        """Open its step and check its input. LangChain sends no end after a callback raised."""
        try:
            if input is not UNKNOWN:
                invocation.receive(input)
            # Such a call is offered once its guard has let it through.
            is_guarded_tool = invocation.tool_call and invocation.step and invocation.step.guard
            if invocation.recording.replay and not is_guarded_tool:
                _offer_to_replay(invocation)
        except BaseException as error:
            if isinstance(error, HandoffViolation) or invocation.recording.replay:
                invocation.fail(error)
                self._ended(invocation, None, error)
            raise

    def _close(self, invocation: Invocation, output: Any, result: Any, **fields: Any) -> None:
        """End a call whose step gave `output`, and whose caller gets `result`."""
        refusal = None
        try:
            if _is_command(output):
                output, fields["goto"] = output.update, goto_of(output)
            invocation.close(output, **fields)
            invocation.pass_on(result)
        except HandoffViolation as error:
            refusal = error
            raise
        finally:
            self._ended(invocation, result, refusal)

    @guarded_callback
    def _on_error(self, error: BaseException, *, run_id: UUID, **event: Any) -> None:
        invocation = self._own(run_id)
        if invocation:
            try:
                invocation.fail(error, event.get("inputs"))
                _note_failed_model(invocation)
                if is_from_tool_schema(error):
                    _blame_arguments(invocation, error)
            finally:
                self._ended(invocation, None, error)

    on_llm_error = on_tool_error = on_retriever_error = _on_error

    @guarded_callback
    def on_chat_model_start(self, serialized: Any, messages: Any, **event: Any) -> None:
        self._start_model(serialized, messages[0], event)

    @guarded_callback
    def on_llm_start(self, serialized: Any, prompts: Any, **event: Any) -> None:
        self._start_model(serialized, prompts[0], event)

    def _start_model(self, serialized: Any, input: Any, event: dict[str, Any]) -> None:
        here = current()
        if here is not None and here.recording.replay:
            refuse_hosted_mcp(request_in(event))
        model = (event.get("metadata") or {}).get("ls_model_name")
        name = str(event.get("name") or self._name_of_model(serialized or {}, model))
        invocation = self._begin(name, self._specs.find(name, "model"), input, event)
        if invocation:
            invocation.fields.update(
                kind="model", model=model and str(model), tools=tools_in(event)
            )
            recorded_above.set(invocation.requesting_step)
            self._start(invocation, input)
            _follow_failed_model(invocation)

    def _name_of_model(self, serialized: Mapping[str, Any], model: object) -> object:
        """The name that a chat model was given, or else the provider's name for the `model`."""
        name = serialized.get("name") or "model"
        is_class_name = name in serialized.get("id", ())
        if model and is_class_name and name not in self._specs.given:
            return model
        return name

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **event: Any) -> None:
        invocation = under_way.get(run_id)
        if invocation:
            invocation.has_streamed = True  # From here on, a request is its reader's.

    @guarded_callback
    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **event: Any) -> None:
        invocation = self._own(run_id)
        if invocation:
            reply = reply_in(response)
            self._close(invocation, reply, reply, **tokens_in(response))
            step = invocation.step
            if step:
                step.set(**ending_of(step.record.output, finish_reason_of(response)))

    def _tool_starts(self, *args: Any, run_id: UUID, **event: Any) -> None:
        self._start_tool(*args, run_id=run_id, **event)
        invocation = self._own(run_id)
        if invocation and invocation.step and invocation.step.guard:
            with self._telling_the_model(invocation):
                invocation.step.admit()

    async def _atool_starts(self, *args: Any, run_id: UUID, **event: Any) -> None:
        self._start_tool(*args, run_id=run_id, **event)
        invocation = self._own(run_id)
        if invocation and invocation.step and invocation.step.guard:
            with self._telling_the_model(invocation):
                await invocation.step.aadmit()

    on_tool_start: Any = SyncOrAsync(_tool_starts, _atool_starts)

    @contextmanager
    def _telling_the_model(self, invocation: Invocation) -> Iterator[None]:
        """End a call that its guard stops. If a model asked for it, that gets the reason."""
        try:
            yield
            if invocation.recording.replay:
                _offer_to_replay(invocation)
        except BaseException as error:
            invocation.fail(error)
            self._ended(invocation, None, error)
            parent, call = invocation.here.parent, invocation.tool_call
            if isinstance(error, RepeatedAction) and not (parent and parent.record.plumbing):
                raise  # It ends the try that the call is in.
            if not (isinstance(error, RuleViolation) and call and call.id):
                raise
            if error.is_final:
                raise call.block_for(error) from None
            raise call.block_for(error) from error

    @guarded_start
    def _start_tool(self, serialized: Any, input_str: str, **event: Any) -> None:
        caller, given = Caller(), event.get("inputs")
        name = str((serialized or {}).get("name") or event.get("name") or "tool")
        callee = absorbable(caller.function(), is_tool=True)
        arguments = input_str if given is None else given
        input = input_for(callee, arguments)
        spec = self._specs.find(name, "tool", callee, caller.source())
        invocation = self._begin(name, spec, input, event)
        if invocation is None:
            self._refuse_if_unheld(name, callee, event["run_id"])
        else:
            invocation.callee = callee
            invocation.fields["kind"] = "tool"
            call_id = event.get("tool_call_id") or caller.tool_call_id()
            invocation.tool_call = ToolCall(caller.runnable, arguments, call_id)
            if invocation.entry and call_id:
                invocation.entry.perhaps_after = None  # A model asked for them all at once.
            self._start(invocation, input, caller)

    def _refuse_if_unheld(self, name: str, callee: Callee | None, run_id: UUID) -> None:
        """End a tool call that we do not record, if nobody else holds it to our `requires`."""
        taken = under_way.get(run_id)
        if taken and taken.step:
            held: Spec | None = taken.step.spec
            why = "another handler or watch records this call. Move it to the agents= of that one"
        else:
            held = callee.declared if callee else None
            why = "it was called outside its run. A thread needs contextvars.copy_context()"
        try:
            refuse_unheld(name, self._specs.given.get(name), held, why)
        except RuleViolation as violation:
            if taken:  # LangChain sends no end after a callback raised.
                cast("Calls", taken.owner).on_tool_error(violation, run_id=run_id)
            raise

    @closing_a_step
    @guarded_callback
    def on_tool_end(self, output: Any, *, run_id: UUID, **event: Any) -> None:
        invocation = self._own(run_id)
        if not invocation:
            return
        caller = Caller()
        returned, is_handled_error = caller.tool_result()
        if returned is UNKNOWN:
            returned = output.content if isinstance(output, ToolMessage) else output
        if is_handled_error or (isinstance(output, ToolMessage) and output.status == "error"):
            self._end_in_handled_error(invocation, output, caller)
        elif isinstance(returned, list) and any(map(_is_command, returned)):
            goto = tuple(node for item in returned for node in goto_of(item))
            updates = [item.update if _is_command(item) else item for item in returned]
            self._close(invocation, updates, output, goto=goto)
        else:
            if invocation.callee is None:  # A decorated function is held to what it returned.
                returned = content_of_result(returned, _structured_content_in(output))
            if invocation.tool_call and invocation.step:
                invocation.tool_call.note_undeclared(invocation.step)
            self._close(invocation, returned, output)

    def _end_in_handled_error(self, invocation: Invocation, output: Any, caller: Caller) -> None:
        """End a tool call whose error has become its `output`."""
        try:
            invocation.fail(ToolException(content_of_result(getattr(output, "content", output))))
            if caller.tool_never_ran():
                _blame_arguments(invocation, None)
            invocation.pass_on(output)
        finally:
            self._ended(invocation, output, None)

    @guarded_start
    def on_retriever_start(self, serialized: Any, query: str, **event: Any) -> None:
        name = str(event.get("name") or "retriever")
        caller = Caller()
        spec = self._specs.find(name, "retriever", source=caller.source())
        invocation = self._begin(name, spec, query, event)
        if invocation:
            invocation.fields["kind"] = "tool"
            self._start(invocation, query, caller)

    @closing_a_step
    @guarded_callback
    def on_retriever_end(self, documents: Any, *, run_id: UUID, **event: Any) -> None:
        invocation = self._own(run_id)
        if invocation:
            self._close(invocation, documents, documents)


def _is_command(value: object) -> bool:
    return descends_from(value, "Command")


def _blame_arguments(invocation: Invocation, error: BaseException | None) -> None:
    if invocation.tool_call and invocation.step:
        invocation.tool_call.blame_arguments(invocation.step, error)


def _structured_content_in(message: Any) -> Any:
    """LangChain keeps the structured content of an MCP result in the message's artifact."""
    artifact = getattr(message, "artifact", None)
    if isinstance(artifact, dict):
        return artifact.get("structured_content")
    return None


def _offer_to_replay(invocation: Invocation) -> None:
    """Let a replay answer for a call that may act. Its answer leaves as an `Answered`."""
    spec, is_tool = invocation.spec, invocation.fields.get("kind") == "tool"
    if spec is None or not (is_tool or spec.effects or spec.role == "tool"):
        return
    step = invocation.inside().parent
    assert step is not None
    call = substitute(step, invocation.input)
    if call is None:
        return
    if invocation.callee:
        step.instead = call
        return
    function, args, kwargs = call
    output = function(*args, **kwargs)
    if inspect.iscoroutine(output):
        output.close()
        raise Unsteerable(f"a function in place of {spec.name} cannot be async")
    invocation.close(output)
    raise Answered(spec.name, output)


def _note_failed_model(invocation: Invocation) -> None:
    step = invocation.step
    if step and step.index is not None and step.record.kind == "model" and step.record.error:
        _failed_models.setdefault(invocation.recording, {})[step.record.parent] = step.index


def _follow_failed_model(invocation: Invocation) -> None:
    """Put a retry or a fallback after the call that failed, though it runs in another task."""
    step, recording = invocation.step, invocation.recording
    if not (step and _failed_models):
        return
    record = step.record
    failed = _failed_models.get(recording, {}).get(record.parent)
    if failed is None:
        return
    if without_metadata(recording.steps[failed].input) == without_metadata(record.input):
        step.set(after=tuple(sorted({*record.after, failed})))
