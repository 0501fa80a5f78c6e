"""Finds the tool calls that went wrong in a graph's message histories.

A call can be handed on without its result, and most providers refuse such a history. Or its
result can be an error that went to the model, where no tool's step shows it.
"""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from langgraph.constants import END

from culpable import Check, Step
from culpable._adapt import Recording
from culpable._adapt.values import (
    Json,
    Problem,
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
    """Adds a failed check for each call that went wrong. The graph has ended, maybe in `error`."""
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
            s for s in context.recording.steps if s.parent == parent and s.kind == "agent"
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
        """Adds a check to the run, unless it has one of that name on the same call."""
        reported = _reported.setdefault(self._recording, {})
        if (check.name, call) in reported:
            return
        # The checks from before a pause come back without their calls, but their steps show those.
        known = set(map(id, reported.values()))
        for each in self._recording.checks:
            is_alike = (each.name, each.method) == (check.name, check.method)
            if is_alike and id(each) not in known and _is_about(each, call, self._recording.steps):
                return
        reported[check.name, call] = check
        self._recording.add_check(check)

    def _check_open_calls(self, error: BaseException | None) -> None:
        """Finds the calls that were handed on without their results."""
        for call, place in _match_up(self._messages).waiting.values():
            is_buried = not all(map(is_result, self._messages[place + 1 :]))
            if check := self._check_handoff(call, is_buried, error):
                self._add(call, check)

    def _check_handoff(
        self, call: _Call, is_buried: bool, error: BaseException | None
    ) -> Check | None:
        """The check on an open call, unless it is an earlier run's or is left for the client.

        `is_buried` says that the conversation has gone on since.
        """
        key = self._key

        def is_caller(step: Step) -> bool:
            return _wrote(step, key, _has_call, call)

        caller = next(filter(is_caller, self._steps), None)
        if caller is None:
            return None
        later = [step for step in self._steps if step.index > caller.index]
        given = [s for s in later if _has_call(s.input, key, call) and s.ending != "paused"]
        # A step that routed the run and said nothing, such as a handoff tool, is the sender.
        sender = next(
            (step for step in given if _hands_off(step) and _adds_only_results(step, key)), caller
        )
        given = [step for step in given if step.index > sender.index]
        consumers = [step for step in given if _continues(step, key, error)]
        if not consumers and (is_buried or (_hands_off(sender) and error is None)):
            # A node that only routes on a call has taken it as a signal, such as "finished".
            consumers = [step for step in given if is_buried or not step.goto]
        consumers = [step for step in consumers if not self._kept_from_model(step, call)]
        if not consumers:
            return None
        author = self._context.innermost(
            sender, lambda step: step.goto == sender.goto if sender.goto else is_caller(step)
        )
        return Check(
            name=_UNANSWERED,
            category=_UNANSWERED,
            status="fail",
            method="lost",
            step=author.index,
            consumer=consumers[0].agent,
            consumer_step=consumers[0].index,
            reason=f"{call} has no result",
        )

    def _kept_from_model(self, step: Step, call: _Call) -> bool:
        """Whether a step called a model, and left the call out of every prompt."""
        prompts = [
            s.input for s in self._recording.steps if s.parent == step.index and s.kind == "model"
        ]
        sent = (each["id"] for prompt in prompts for each in calls_in(prompt))
        return bool(prompts) and call.id not in sent and step.error is None

    def _check_results(self) -> None:
        """Finds the errors of tools that do not exist, or that a node runs by itself.

        One that a later call recovered from does not count.
        """
        results = [(at, each) for each in self._messages if (at := answered_id(each)) is not None]
        tools: dict[str, str | None] = {}
        if not all(result.get("name") for _, result in results):
            tools = dict(call for each in self._messages for call in _calls(each))
        recorded = self._recorded_tools
        answered = set()
        for call_id, result in reversed(results):
            call = _Call(call_id, result.get("name") or tools.get(call_id))
            if not is_error_result(result):
                answered.add(call.tool)
                continue
            text = str(result.get("content"))
            is_unknown = "is not a valid tool" in text
            if call.tool in recorded or call.tool in answered or (is_unknown and answered):
                continue
            if check := self._check_error(call, text, is_unknown):
                # The model was shown the error, and another tool then worked.
                self._add(call, replace(check, method="sign") if answered else check)

    def _check_error(self, call: _Call, text: str, is_unknown: bool) -> Check | None:
        """The check on the caller of an unknown tool, or else on the step that gave the error."""
        answerer = next((s for s in self._steps if _wrote(s, self._key, _has_result, call)), None)
        step = answerer
        if is_unknown:
            step = next((s for s in self._steps if _wrote(s, self._key, _has_call, call)), None)
        if step is None:
            return None
        fields: dict[str, Any] = {"category": "tool_error"}
        if is_unknown:
            problem = Problem(path="name", expected="a tool that exists", got=snapshot(call.tool))
            fields = {"category": "unknown_tool", "problems": (problem,)}
            if answerer is not None and answerer is not step:
                fields |= {"consumer": answerer.agent, "consumer_step": answerer.index}
        elif _was_declined(step, self._recording.steps):
            return None
        reason = f"{call} ended in an error: {shortened(self._recording.snapshot(text), 300)}"
        return Check(
            name=_TOOL_RESULT,
            status="fail",
            method="error",
            step=step.index,
            reason=reason,
            **fields,
        )


class _Matches(NamedTuple):
    """The calls and the results in some messages."""

    made: set[str]
    """The ids of all the calls."""
    waiting: dict[str, tuple[_Call, int]]
    """By id, each call that no result follows, with the place of its message."""
    answered: set[str]
    """The ids that the results refer to."""


def _match_up(messages: list[_Message]) -> _Matches:
    """Matches the calls in some messages with their results."""
    found = _Matches(set(), {}, set())
    for place, message in enumerate(messages):
        if calls := _calls(message):
            for call in calls:
                found.made.add(call.id)
                found.waiting[call.id] = call, place
        elif (call_id := answered_id(message)) is not None:
            found.answered.add(call_id)
            found.waiting.pop(call_id, None)
    return found


def _is_about(check: Check, call: _Call, steps: Sequence[Step]) -> bool:
    """Whether a check concerns a call, going by the messages of the steps that it names."""
    made = None if check.step is None else steps[check.step].output
    given = None if check.consumer_step is None else steps[check.consumer_step].input
    state = given if check.name == _UNANSWERED else made
    keys = state if isinstance(state, dict) else ()
    return any(_has_call(state, key, call) or _has_result(state, key, call) for key in keys)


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
    added = made[len(given) :] if made[: len(given)] == given else made
    return [each for each in added if type(each) is dict]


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
