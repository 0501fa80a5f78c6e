"""Finds the failures that LangGraph hides, or reports far from the step that caused them."""

import difflib
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from langgraph.constants import END
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.types import Command
from pydantic import ValidationError

from culpable import Check, Step
from culpable._adapt import guarded, is_failure
from culpable._adapt.values import either, error_text, is_refused_resume, quoted, shortened
from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.tracking.context import GRAPH_PART, GraphContext
from culpable_adapters.langgraph.tracking.last_writes import invalid_writes
from culpable_adapters.langgraph.tracking.tasks import Attempt, Task
from culpable_adapters.langgraph.tracking.tool_calls import check_tool_calls
from culpable_adapters.langgraph.updates import commands_in, keys_in, listed


class SilentFailures:
    """Adds a failed check for each such failure in one graph call."""

    def __init__(self, context: GraphContext) -> None:
        self._context = context
        self.recording = context.recording
        self.settled: Sequence[Task] = ()
        """The tasks of the latest superstep."""
        self._explained: set[int] = set()

    def check_task(self, task: Task) -> None:
        """Reports the keys and the destinations of a task that the graph does not have."""
        context = self._context
        for attempt in task.attempts:
            record = attempt.step.record
            if attempt.step.index is None or record.ending != "returned":
                continue
            is_plain = attempt.returned is attempt.update or type(attempt.returned) is str
            if not is_plain and _is_for_a_parent(task, attempt):
                continue
            if attempt is task.attempt and context.has_keys:
                keys = keys_in(attempt.update)
                if not all(map(context.channels.__contains__, keys)):
                    self._find_dropped(task, attempt, keys)
            for name in record.goto:
                if name != END and name not in context.graph.nodes:
                    self._report_unknown_node(record, name)

    def _find_dropped(self, task: Task, attempt: Attempt, keys: Iterable[Any]) -> None:
        if pregel.is_graph(attempt.definition.runnable) and not attempt.ends_in_parent_command:
            return  # A subgraph, here or remote, returns all its keys. Its own stay behind.
        record, builder = attempt.step.record, self._context.graph.builder
        expected = {*builder.channels, *builder.managed, pregel.INTERRUPT}
        for inner in attempt.inner:
            expected.update(inner.graph.channels)
        for router in task.attempts:  # A router sees all of its node's update.
            if router.definition is not attempt.definition:
                expected.update(router.read or ())
        given = record.input if isinstance(record.input, dict) else {}
        made = record.output if isinstance(record.output, dict) else {}
        for key in keys:
            if key not in expected and not (key in given and given[key] == made.get(key)):
                author = (
                    self._context.innermost(record, partial(_has, key=key))
                    if attempt.ends_in_parent_command
                    else record
                )
                reason = f"wrote {quoted(key)}, which the state does not declare, so it was dropped"
                self._add(
                    author.index, "dropped_key", reason + _did_you_mean(key, builder.channels)
                )

    def _report_unknown_node(self, step: Step, name: str) -> None:
        nodes = [each for each in self._context.graph.nodes if not each.startswith("__")]
        author = self._context.innermost(step, lambda each: name in each.goto)
        reason = f"sent the run to {quoted(name)}, which is no node of the graph"
        self._add(author.index, "goto_nowhere", reason + _did_you_mean(name, nodes))

    @guarded(GRAPH_PART)
    def report_unfollowed(
        self, attempt: Attempt, ends: dict[Any, str] | None, error: Exception
    ) -> None:
        """Reports a router's answer that LangGraph could not follow."""
        reason = f"returned {quoted(attempt.step.record.output)}, which leads nowhere"
        if ends and isinstance(error, KeyError):
            reason += f": the edge has routes for {shortened(either(map(quoted, ends)), 200)}"
        attempt.step.set(goto=())
        self._explained.add(id(error))
        self._add(attempt.step.index, "goto_nowhere", reason)
        self.recording.crashes.note_raised(error, attempt.step.index)

    def conclude(self, error: BaseException | None, is_paused: bool) -> None:
        """Reports what shows only once the graph has ended."""
        context = self._context
        if isinstance(error, ParentCommand) and not context.is_nested:
            self._find_parentless_command(error)
        elif error is not None:
            self.explain(error, self.settled, None)
        if not is_paused and (error is None or isinstance(error, Exception)):
            check_tool_calls(context, error)
        if error is not None or is_paused:
            return
        for task in self.settled:
            if task.attempt:
                for check in invalid_writes(context, task.attempt.step.record):
                    self.recording.add_check(check)

    def _find_parentless_command(self, error: ParentCommand) -> None:
        attempts = (task.attempt for task in self.settled if task.attempt)
        if attempt := next((each for each in attempts if commands_in(each.returned)), None):
            step = attempt.step.record
            author = self._context.innermost(
                step, lambda each: bool(step.goto) and each.goto == step.goto
            )
            reason = "sent a Command to the parent graph, but this graph has none"
            self._blame(error, [author.index], "goto_nowhere", reason)

    def explain(self, error: BaseException, tasks: Sequence[Task], failed: Task | None) -> None:
        """Blames an error that no step raised on the steps that caused it."""
        if (
            id(error) in self._explained
            or isinstance(error, GraphBubbleUp)
            or is_refused_resume(error)
            or not is_failure(error)
        ):
            return
        attempts = [
            attempt for task in tasks for attempt in (*task.attempts, task.attempt) if attempt
        ]
        if any(attempt.step.record.error == error_text(error) for attempt in attempts):
            return
        if refusal := pregel.refusing_channel(error):
            self._blame_writers(error, tasks, *refusal)
        elif schema := pregel.refused_state(error):
            self._blame_invalid(error, schema, failed)
        elif failed and failed.attempt:  # It timed out, or returned what is no update.
            failed.attempt.step.set(ending="raised", error=error_text(error))
            self.recording.crashes.note_raised(error, failed.attempt.step.index)
        self._explained.add(id(error))

    def _blame_writers(
        self, error: BaseException, tasks: Sequence[Task], key: str, values: list[Any]
    ) -> None:
        def wrote(task: Task, among: list[Any] | None) -> bool:
            written = [value for channel, value in task.raw.writes if channel == key]
            return any(among is None or any(x is y for y in among) for x in written)

        writers = [task for task in tasks if wrote(task, values)]
        writers = writers or [task for task in tasks if wrote(task, None)]
        steps = [self._writer_of(key, task) for task in writers]
        if len(steps) > 1 and not pregel.has_reducer(self._context.channels.get(key)):
            names = sorted({step.agent for step in steps if step})
            who = (
                " and ".join(names) if len(names) > 1 else f"{len(steps)} tasks of {''.join(names)}"
            )
            category, reason = "write_conflict", f"{who} wrote {key!r} at once; it has no reducer"
        else:
            category = "reducer_error"
            reason = f"the state could not take its write to {key!r}: {error_text(error)}"
        blamed = [step.index if step else self._input_author((key,), False) for step in steps]
        self._blame(error, blamed, category, reason)

    def _writer_of(self, key: str, task: Task) -> Step | None:
        index = task.attempt.step.index if task.attempt else task.earlier
        if index is None:
            return None
        is_subgraph = bool(task.node.definition and task.node.definition.is_subgraph)
        step = self.recording.steps[index]
        return self._context.innermost(
            step, lambda each: is_subgraph and key in (each.writes or ())
        )

    def _blame_invalid(self, error: BaseException, schema: type, failed: Task | None) -> None:
        """Blames a state that its schema refused on the writers of the invalid fields.

        `failed` is the task whose router could not be given the state.
        """
        context = self._context
        blamed: dict[int | None, str] = {}
        found: list[Any] = error.errors() if isinstance(error, ValidationError) else []
        for each in found or [{"loc": (), "msg": error_text(error), "type": ""}]:
            key = str(each["loc"][0]) if each["loc"] else None
            own = failed.attempt.step.record if failed and failed.attempt else None
            writers: Sequence[int | None] = context.ledger.latest.get(key or "", ())[-1:]
            if own and (key is None or _has(own, key)):
                writers = [own.index]
            elif key is None or (each["type"] == "missing" and not writers):
                done = [task.attempt for task in self.settled if task.attempt]
                writers = [own.index] if own else [attempt.step.index for attempt in done]
            elif len(context.ledger.latest.get(key, ())) > 1:
                writers = self._holders(key, each.get("input")) or writers
            path = ".".join(map(str, each["loc"])) or "the state"
            for writer in writers or [self._input_author(each["loc"], each["type"] == "missing")]:
                blamed.setdefault(writer, f"{path} is no valid {schema.__name__}: {each['msg']}")
        for writer, reason in blamed.items():
            self._blame(error, [writer], "invalid_state", reason)

    def _input_author(self, location: tuple[str | int, ...], missing: bool) -> int | None:
        """The outer step that wrote a part of this graph's input. `None` is the run's input."""
        parent, recording = self._context.parent, self.recording
        if parent is None:
            return None
        if not location or not (missing or _is_under(parent.record.input, location[0])):
            return parent.index
        return recording.writer_of(parent.record, location, missing)

    def _holders(self, key: str, value: Any) -> list[int]:
        """The steps whose part holds `value`, among those that added to a key at once."""
        wanted = self.recording.snapshot(value)
        steps = [self.recording.steps[index] for index in self._context.ledger.latest[key]]
        parts = {step.index: step.output[key] for step in steps if _has(step, key)}
        return [index for index, part in parts.items() if wanted in listed(part)]

    def _blame(
        self, error: BaseException, steps: Sequence[int | None], category: str, reason: str
    ) -> None:
        for index in steps:
            self._add(index, category, reason)
        known = [self.recording.steps[index] for index in steps if index is not None]
        if known:
            self.recording.crashes.note_raised(error, min(known, key=lambda step: step.agent).index)

    def _add(self, step: int | None, category: str, reason: str) -> None:
        fields: dict[str, Any] = {"name": category, "category": category, "reason": reason}
        self.recording.add_check(Check(status="fail", method="lost", step=step, **fields))


def _is_for_a_parent(task: Task, attempt: Attempt) -> bool:
    """Whether an attempt's `Command` only passes through this graph to a parent."""
    if attempt.ends_in_parent_command:
        return not task.raw.writes
    return any(each.graph == Command.PARENT for each in commands_in(attempt.returned))


def _has(step: Step, key: Any) -> bool:
    return _is_under(step.output, key)


def _is_under(state: Any, key: Any) -> bool:
    return isinstance(state, dict) and key in state


def _did_you_mean(name: Any, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(name), list(known), n=1)
    return f". Did you mean {close[0]!r}?" if close else ""
