"""Finds the tool calls that went wrong in a graph's message histories.

A call can be handed on without its result, and most providers refuse such a history. Or its
result can be an error that went to the model, where no tool's step shows it.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from langgraph.constants import END

from culpable import Check, Step
from culpable._adapt import (
    Json,
    Problem,
    Recording,
    answered_id,
    calls_in,
    calls_of,
    error_text,
    is_error_result,
    is_message,
    is_result,
    is_traced,
    quoted,
    shortened,
    snapshot,
)
from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.tracking.context import GraphContext

_UNANSWERED = "unanswered_tool_call"
_TOOL_RESULT = "tool_result"
_REFUSAL = re.compile(r"tool[_ ](?:call|use|result)|ToolMessage|function[_ ]call", re.I)

_Message: TypeAlias = dict[str, Any]


class _Call(NamedTuple):
    """A model's call of a tool."""

    id: str
    tool: str | None

    def __str__(self) -> str:
        return f"the call of {quoted(self.tool)} (id {quoted(self.id)})"


_reported: WeakKeyDictionary[Recording, dict[tuple[str, _Call], Check]] = WeakKeyDictionary()
"""Each run's checks so far, by name and call. A graph sees the calls of its subgraphs again."""


def check_tool_calls(context: GraphContext, error: BaseException | None) -> None:
    """Add a failed check for each call that went wrong. The graph has ended, maybe in `error`."""
    for key in context.ledger.writers:
        messages = pregel.value_in(context.loop, key)
        if type(messages) is list and messages and _is_message(messages[-1]):
            _History(context, key, messages).check(error)


class _History:
    """The messages under one key of the final state, and the graph's steps that wrote them."""

    def __init__(self, context: GraphContext, key: str, messages: list[Any]) -> None:
        self._context, self._recording = context, context.recording
        self._key, self._live_messages = key, messages
        parent = context.parent.index if context.parent else None
        self._steps = [
            step
            for step in context.recording.steps
            if step.parent == parent and step.kind == "agent"
        ]

    @functools.cached_property
    def _messages(self) -> list[_Message]:
        return list(map(_fields_of, self._live_messages))

    @functools.cached_property
    def _recorded_tools(self) -> set[str]:
        """The names of the tools that have steps, which show their errors themselves."""
        tools = [step for step in self._recording.steps if step.kind == "tool"]
        return {name for step in tools for name in (step.agent, *step.aliases)}

    def check(self, error: BaseException | None) -> None:
        # No step answers for an earlier turn, so a healthy run reads only the calls that it made.
        added = [each for step in self._steps for each in _added_by(step, self._key)]
        made, waiting, answered = _match_up(added)
        results = self._results_for(made | answered)
        if waiting or not made <= {call_id for call_id, _ in results}:
            self._check_open_calls(error)
        for _, result in results:
            if result.get("name") not in self._recorded_tools and is_error_result(result):
                self._check_results()
                return

    def _results_for(self, call_ids: set[str]) -> list[tuple[str, _Message]]:
        """The results of these calls, with their ids, looked for from the history's end."""
        results, missing = [], set(call_ids)
        for message in map(_fields_of, reversed(self._live_messages)):
            if not missing:
                break
            call_id = answered_id(message)
            if call_id is not None and call_id in call_ids:
                results.append((call_id, message))
                missing.discard(call_id)
        return results

    def _add(self, call: _Call, check: Check) -> None:
        """Add a check to the run, unless it has one of that name on the same call."""
        reported = _reported.setdefault(self._recording, {})
        if (check.name, call) in reported:
            return
        # The checks from before a pause come back without their calls, but their steps show those.
        known = set(map(id, reported.values()))
        for other in self._recording.checks:
            is_twin = (other.name, other.method) == (check.name, check.method)
            if is_twin and id(other) not in known and _is_about(other, call, self._recording.steps):
                return
        reported[check.name, call] = check
        self._recording.add_check(check)

    def _check_open_calls(self, error: BaseException | None) -> None:
        """Report the calls that were handed on without their results."""
        for call, place in _match_up(self._messages).waiting.values():
            is_buried = not all(map(is_result, self._messages[place + 1 :]))
            check = self._check_handoff(call, is_buried, error)
            if check:
                self._add(call, check)

    def _check_handoff(
        self, call: _Call, is_buried: bool, error: BaseException | None
    ) -> Check | None:
        """The check on an open call, unless it is an earlier run's or is left for the client.

        `is_buried` says that the conversation has gone on since.
        """
        key, caller = self._key, self._writer_of(call, _has_call)
        if caller is None:
            return None
        later = [step for step in self._steps if step.index > caller.index]
        given = [
            step for step in later if _has_call(step.input, key, call) and step.ending != "paused"
        ]
        # A step that routed the run and said nothing, such as a handoff tool, is the sender.
        sender = next(
            (step for step in given if _hands_off(step) and _adds_only_results(step, key)), caller
        )
        given = [step for step in given if step.index > sender.index]
        consumers = [step for step in given if _continues(step, key, error)]
        if not consumers and is_buried:
            consumers = given
        elif not consumers and _hands_off(sender) and error is None:
            # A node that only routes on a call has taken it as a signal, such as "finished".
            consumers = [step for step in given if not step.goto]
        consumers = [step for step in consumers if not self._kept_from_model(step, call)]
        if not consumers:
            return None
        return Check(
            name=_UNANSWERED,
            category=_UNANSWERED,
            status="fail",
            method="lost",
            step=self._author_in(sender, call).index,
            consumer=consumers[0].agent,
            consumer_step=consumers[0].index,
            reason=f"{call} has no result",
        )

    def _author_in(self, sender: Step, call: _Call) -> Step:
        """The step within `sender` that routed the run, or else that made the call."""
        if sender.goto:
            return self._context.innermost(sender, lambda step: step.goto == sender.goto)
        return self._context.innermost(
            sender, lambda step: _wrote(step, self._key, _has_call, call)
        )

    def _writer_of(self, call: _Call, holds: Callable[[Json, str, _Call], bool]) -> Step | None:
        """The first step to add the call, or its result, to the history."""
        return next((step for step in self._steps if _wrote(step, self._key, holds, call)), None)

    def _kept_from_model(self, step: Step, call: _Call) -> bool:
        """Whether a step called a model, and left the call out of every prompt."""
        steps = self._recording.steps
        prompts = [
            each.input for each in steps if each.parent == step.index and each.kind == "model"
        ]
        sent = (each["id"] for prompt in prompts for each in calls_in(prompt))
        return bool(prompts) and call.id not in sent and step.error is None

    def _check_results(self) -> None:
        """Report the errors of tools that do not exist, or that a node runs by itself.

        One that a later call recovered from does not count.
        """
        tools: dict[str, str | None] = dict(
            call for each in self._messages for call in _calls(each)
        )
        succeeded = set()
        for result in reversed(self._messages):
            call_id = answered_id(result)
            if call_id is None:
                continue
            call = _Call(call_id, result.get("name") or tools.get(call_id))
            if not is_error_result(result):
                succeeded.add(call.tool)
                continue
            if call.tool in self._recorded_tools or call.tool in succeeded:
                continue
            text = str(result.get("content"))
            if "is not a valid tool" not in text:
                # A sign, if the model was shown the error and another tool then worked.
                self._report_error(call, text, "sign" if succeeded else "error")
            elif not succeeded:
                self._report_unknown_tool(call, text)

    def _report_error(self, call: _Call, text: str, method: Literal["sign", "error"]) -> None:
        answerer = self._writer_of(call, _has_result)
        if answerer and not _was_declined(answerer, self._recording.steps):
            self._add_result(call, text, answerer, method=method, category="tool_error")

    def _report_unknown_tool(self, call: _Call, text: str) -> None:
        caller, answerer = self._writer_of(call, _has_call), self._writer_of(call, _has_result)
        if caller is None:
            return
        problem = Problem(path="name", expected="a tool that exists", got=snapshot(call.tool))
        fields: dict[str, Any] = {"category": "unknown_tool", "problems": (problem,)}
        if answerer is not None and answerer is not caller:
            fields |= {"consumer": answerer.agent, "consumer_step": answerer.index}
        self._add_result(call, text, caller, method="error", **fields)

    def _add_result(self, call: _Call, text: str, blamed: Step, **fields: Any) -> None:
        reason = f"{call} ended in an error: {shortened(self._recording.snapshot(text), 300)}"
        check = Check(name=_TOOL_RESULT, status="fail", step=blamed.index, reason=reason, **fields)
        self._add(call, check)


class _Matches(NamedTuple):
    """The calls and the results in some messages."""

    made: set[str]
    """The ids of all the calls."""
    waiting: dict[str, tuple[_Call, int]]
    """By id, each call that no result follows, with the place of its message."""
    answered: set[str]
    """The ids that the results refer to."""


def _match_up(messages: list[_Message]) -> _Matches:
    """Match the calls in some messages with their results."""
    matches = _Matches(set(), {}, set())
    for place, message in enumerate(messages):
        calls, call_id = _calls(message), answered_id(message)
        for call in calls:
            matches.made.add(call.id)
            matches.waiting[call.id] = call, place
        if not calls and call_id is not None:
            matches.answered.add(call_id)
            matches.waiting.pop(call_id, None)
    return matches


def _is_about(check: Check, call: _Call, steps: Sequence[Step]) -> bool:
    """Whether a check concerns a call, going by the messages of the steps that it names."""
    state = None
    if check.name == _UNANSWERED and check.consumer_step is not None:
        state = steps[check.consumer_step].input
    elif check.name != _UNANSWERED and check.step is not None:
        state = steps[check.step].output
    if not isinstance(state, dict):
        return False
    return any(_has_call(state, key, call) or _has_result(state, key, call) for key in state)


def _was_declined(step: Step, steps: Sequence[Step]) -> bool:
    """Whether a person, or a limit that the application set, turned the call down."""
    if step.plumbing or any(steps[i].ending == "paused" for i in step.after):
        return True
    # A subgraph has had its own say on what happened within it.
    return any(each.parent == step.index and is_traced(each) for each in steps)


def _hands_off(step: Step) -> bool:
    return any(name != END for name in step.goto)


def _continues(step: Step, key: str, error: BaseException | None) -> bool:
    """Whether a step carried the conversation on, or was refused by a provider when it tried."""
    if step.error is not None:
        return error is not None and bool(_REFUSAL.search(error_text(error)))
    return not _adds_only_results(step, key)


def _adds_only_results(step: Step, key: str) -> bool:
    """Whether a step added nothing to the conversation but results."""
    given = _messages_in(step.input, key)
    return all(is_result(each) or each in given for each in _messages_in(step.output, key))


def _added_by(step: Step, key: str) -> list[_Message]:
    """The messages that a step returned, less the history that it only passed on."""
    given, made = _messages_in(step.input, key), _messages_in(step.output, key)
    if made[: len(given)] == given:
        made = made[len(given) :]
    return [message for message in made if type(message) is dict]


def _wrote(step: Step, key: str, holds: Callable[[Json, str, _Call], bool], call: _Call) -> bool:
    return holds(step.output, key, call) and not holds(step.input, key, call)


def _has_call(state: Json, key: str, call: _Call) -> bool:
    messages = map(_fields_of, _messages_in(state, key))
    return any(each.id == call.id for message in messages for each in _calls(message))


def _has_result(state: Json, key: str, call: _Call) -> bool:
    return call.id in map(answered_id, map(_fields_of, _messages_in(state, key)))


def _messages_in(state: Json, key: str) -> list[Json]:
    value = state.get(key) if isinstance(state, dict) else None
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _fields_of(message: Any) -> _Message:
    return message if type(message) is dict else getattr(message, "__dict__", {})


def _is_message(item: Any) -> bool:
    """Whether an item of a list is a message. LangGraph also takes `(role, text)` for one."""
    fields = _fields_of(item)
    return isinstance(item, tuple) or is_message(fields) or is_result(fields)


def _calls(message: _Message) -> list[_Call]:
    """The calls of a message that are answered by messages with a `tool_call_id`."""
    # Calls in content blocks are answered in content blocks, and would all look unanswered.
    if not message.get("tool_calls"):
        return []
    return [_Call(each["id"], each["name"]) for each in calls_of(message) if each["id"]]
