"""Blames an error that LangGraph raises between steps on the steps that caused it."""

from collections.abc import Sequence
from typing import Any

from langgraph.errors import GraphBubbleUp, ParentCommand
from pydantic import ValidationError

from culpable import Step
from culpable._adapt import (
    either,
    error_text,
    guarded,
    is_failure,
    is_refused_resume,
    quoted,
    shortened,
)
from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.tracking.context import GRAPH_PART, GraphContext
from culpable_adapters.langgraph.tracking.tasks import Attempt, Task
from culpable_adapters.langgraph.updates import commands_in, has_key, listed


@guarded(GRAPH_PART)
def blame_unfollowed(router: Attempt, ends: dict[Any, str] | None, error: Exception) -> None:
    """Blame a router whose answer LangGraph could not follow."""
    reason = f"returned {quoted(router.step.record.output)}, which leads nowhere"
    if ends and isinstance(error, KeyError):
        reason += f": the edge has routes for {shortened(either(map(quoted, ends)), 200)}"
    router.step.set(goto=())
    router.context.explained_errors.add(id(error))
    router.context.add_loss(router.step.index, "goto_nowhere", reason)
    router.recording.crashes.note_raised(error, router.step.index)


class GraphError:
    """An error that ended a task or a graph.

    Args:
        error: The exception.
        context: The graph's call.
        superstep: The tasks of its latest superstep.
        failed: The task that ended in the error, or `None` if the graph did.
    """

    def __init__(
        self,
        error: BaseException,
        context: GraphContext,
        superstep: Sequence[Task],
        failed: Task | None = None,
    ) -> None:
        self._error, self._context, self._recording = error, context, context.recording
        self._is_the_graphs = failed is None
        self._tasks = [failed] if failed else superstep
        self._failed = failed.attempt if failed else None
        self._last_attempts = [task.attempt for task in superstep if task.attempt]

    def explain(self) -> None:
        """Blame the steps that caused the error, unless a step raised it."""
        error, context = self._error, self._context
        if isinstance(error, ParentCommand) and self._is_the_graphs and not context.is_nested:
            self._blame_parentless_command()
        if not self._is_unexplained():
            return
        refusal, schema = pregel.refusing_channel(error), pregel.refused_state(error)
        if refusal:
            self._blame_refused_writes(*refusal)
        elif schema:
            self._blame_invalid_state(schema)
        elif self._failed:  # It timed out, or returned what is no update.
            self._failed.step.set(ending="raised", error=error_text(error))
            self._recording.crashes.note_raised(error, self._failed.step.index)
        context.explained_errors.add(id(error))

    def _is_unexplained(self) -> bool:
        error = self._error
        if isinstance(error, GraphBubbleUp) or is_refused_resume(error) or not is_failure(error):
            return False
        if id(error) in self._context.explained_errors:
            return False
        attempts = (each for task in self._tasks for each in (*task.attempts, task.attempt) if each)
        return all(attempt.step.record.error != error_text(error) for attempt in attempts)

    def _blame_parentless_command(self) -> None:
        senders = [each.step.record for each in self._last_attempts if commands_in(each.returned)]
        if senders:
            goto = senders[0].goto
            author = self._context.innermost(
                senders[0], lambda step: bool(goto) and step.goto == goto
            )
            reason = "sent a Command to the parent graph, but this graph has none"
            self._blame([author.index], "goto_nowhere", reason)

    def _blame_refused_writes(self, key: str, refused: list[Any]) -> None:
        """Blame the writers of the values that the channel of `key` could not take."""
        writes = [
            (task, id(value))
            for task in self._tasks
            for channel, value in task.raw.writes
            if channel == key
        ]
        refused_ids = set(map(id, refused))
        writes = [write for write in writes if write[1] in refused_ids] or writes
        steps = [self._writer_of(key, task) for task in dict(writes)]
        if len(steps) > 1 and not pregel.has_reducer(self._context.channels.get(key)):
            names = sorted({step.agent for step in steps if step})
            who = " and ".join(names)
            if len(names) < 2:
                who = f"{len(steps)} tasks of {who}"
            category, reason = "write_conflict", f"{who} wrote {key!r} at once; it has no reducer"
        else:
            category = "reducer_error"
            reason = f"the state could not take its write to {key!r}: {error_text(self._error)}"
        blamed = [step.index if step else self._input_author((key,), False) for step in steps]
        self._blame(blamed, category, reason)

    def _writer_of(self, key: str, task: Task) -> Step | None:
        index = task.attempt.step.index if task.attempt else task.earlier
        if index is None:
            return None
        step = self._recording.steps[index]
        if task.node.definition and task.node.definition.is_subgraph:
            return self._context.innermost(step, lambda inner: key in (inner.writes or ()))
        return step

    def _blame_invalid_state(self, schema: type) -> None:
        """Blame a state that its schema refused on the writers of the invalid fields."""
        problems: list[Any] = []
        if isinstance(self._error, ValidationError):
            problems = self._error.errors()
        reasons: dict[int | None, str] = {}
        for problem in problems or [{"loc": (), "msg": error_text(self._error), "type": ""}]:
            location, is_missing = problem["loc"], problem["type"] == "missing"
            path = ".".join(map(str, location)) or "the state"
            writers = self._writers_of(location, is_missing, problem.get("input"))
            for writer in writers or [self._input_author(location, is_missing)]:
                reasons.setdefault(
                    writer, f"{path} is no valid {schema.__name__}: {problem['msg']}"
                )
        for writer, reason in reasons.items():
            self._blame([writer], "invalid_state", reason)

    def _writers_of(
        self, location: tuple[str | int, ...], is_missing: bool, value: Any
    ) -> Sequence[int | None]:
        """The steps of this graph that answer for an invalid `value` in its state."""
        key = str(location[0]) if location else None
        latest = self._context.ledger.latest.get(key or "", ())
        is_unwritten = key is None or (is_missing and not latest)
        if self._failed:  # Its router could not be given the state, which has the node's update.
            node = self._failed.step.record
            if is_unwritten or has_key(node.output, key):
                return [node.index]
        if is_unwritten:
            return [attempt.step.index for attempt in self._last_attempts]
        holders = []
        if len(latest) > 1:  # They added to the key at once.
            value = self._recording.snapshot(value)
            for index in dict.fromkeys(latest):
                update = self._recording.steps[index].output
                if has_key(update, key) and value in listed(update[key]):
                    holders.append(index)
        return holders or latest[-1:]

    def _input_author(self, location: tuple[str | int, ...], is_missing: bool) -> int | None:
        """The outer step that wrote a part of this graph's input. `None` is the run's input."""
        parent = self._context.parent
        if parent is None:
            return None
        if location and (is_missing or has_key(parent.record.input, location[0])):
            return self._recording.writer_of(parent.record, location, is_missing)
        return parent.index

    def _blame(self, indexes: Sequence[int | None], category: str, reason: str) -> None:
        for index in indexes:
            self._context.add_loss(index, category, reason)
        steps = [self._recording.steps[index] for index in indexes if index is not None]
        if steps:
            raiser = min(steps, key=lambda step: step.agent)
            self._recording.crashes.note_raised(self._error, raiser.index)
