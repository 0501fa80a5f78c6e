"""Finds the mistakes that LangGraph passes over in silence.

It drops a key that the state lacks, ignores a `goto` to no node, and validates only what a node is
given, so never the last write.
"""

import difflib
import functools
import typing
from collections.abc import Iterable
from typing import Annotated, Any

import pydantic
from langgraph.constants import END
from langgraph.types import Command

from culpable import Check, Step
from culpable._adapt import Problem, marks_in, quoted, shortened
from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.tracking.context import GraphContext
from culpable_adapters.langgraph.tracking.tasks import Attempt, Task
from culpable_adapters.langgraph.updates import commands_in, has_key, keys_in

_PLAIN = (int, float, str, bool, list, dict, type(None), Any)


def check_keys_and_routes(task: Task) -> None:
    """Report the keys and the destinations of a task that the graph does not have."""
    context = task.context
    for attempt in task.attempts:
        step = attempt.step.record
        if attempt.step.index is None or step.ending != "returned":
            continue
        has_no_command = attempt.returned is attempt.update or type(attempt.returned) is str
        if not has_no_command and _is_for_a_parent(task, attempt):
            continue
        if attempt is task.attempt and context.has_keys:
            keys = keys_in(attempt.update)
            if not all(map(context.channels.__contains__, keys)):
                for key in _dropped(task, attempt, keys):
                    _report_dropped(attempt, key)
        for name in step.goto:
            if name != END and name not in context.graph.nodes:
                _report_unknown_node(context, step, name)


def _is_for_a_parent(task: Task, attempt: Attempt) -> bool:
    """Whether an attempt's `Command` only passes through this graph to a parent."""
    if attempt.ends_in_parent_command:
        return not task.raw.writes
    return any(command.graph == Command.PARENT for command in commands_in(attempt.returned))


def _dropped(task: Task, attempt: Attempt, keys: Iterable[Any]) -> list[Any]:
    """Of the `keys` in a node's update, those whose new values nothing will see."""
    if pregel.is_graph(attempt.definition.runnable) and not attempt.ends_in_parent_command:
        return []  # A subgraph, here or remote, returns all its keys. Its own stay behind.
    builder = task.context.graph.builder
    expected = {*builder.channels, *builder.managed, pregel.INTERRUPT}
    for inner in attempt.inner:
        expected.update(inner.graph.channels)
    for other in task.attempts:
        if other.definition.is_router:  # It sees all of its node's update.
            expected.update(other.read or ())
    given, made = attempt.step.record.input, attempt.step.record.output
    if isinstance(given, dict):
        made = made if isinstance(made, dict) else {}
        expected.update(key for key in keys if key in given and given[key] == made.get(key))
    return [key for key in keys if key not in expected]


def _report_dropped(attempt: Attempt, key: Any) -> None:
    context, author = attempt.context, attempt.step.record
    if attempt.ends_in_parent_command:
        author = context.innermost(author, lambda step: has_key(step.output, key))
    reason = f"wrote {quoted(key)}, which the state does not declare, so it was dropped"
    context.add_loss(author.index, "dropped_key", reason + _did_you_mean(key, context.channels))


def _report_unknown_node(context: GraphContext, sender: Step, name: str) -> None:
    nodes = [node for node in context.graph.nodes if not node.startswith("__")]
    author = context.innermost(sender, lambda step: name in step.goto)
    reason = f"sent the run to {quoted(name)}, which is no node of the graph"
    context.add_loss(author.index, "goto_nowhere", reason + _did_you_mean(name, nodes))


def _did_you_mean(name: Any, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(name), list(known), n=1)
    return f". Did you mean {close[0]!r}?" if close else ""


def check_last_writes(context: GraphContext, step: Step) -> None:
    """Add a sign for each value that a graph's last step wrote, and a pydantic state forbids."""
    schema = getattr(getattr(context.graph, "builder", None), "state_schema", None)
    if not (isinstance(schema, type) and issubclass(schema, pydantic.BaseModel)):
        return
    for key in step.writes or ():
        value = context.recording.snapshot(pregel.value_in(context.loop, key))
        adapter = _adapter_for(schema, key)
        try:
            if adapter and not marks_in(value):
                adapter.validate_python(value)
        except pydantic.ValidationError as error:
            wanted = error.errors()[0]["msg"].removeprefix("Input should be ")
            problem = Problem(path=key, expected=wanted, got=value)
            check = Check(
                name="invalid_state",
                category="invalid_state",
                status="fail",
                method="sign",
                step=step.index,
                reason=shortened(f"{problem}, as {schema.__name__} declares", 400),
            )
            context.recording.add_check(check)


@functools.lru_cache(maxsize=1024)
def _adapter_for(schema: Any, key: str) -> pydantic.TypeAdapter[Any] | None:
    """`None` for a field that only the application's own code could validate."""
    field, decorators = schema.model_fields.get(key), schema.__pydantic_decorators__
    validated = {name for each in decorators.field_validators.values() for name in each.info.fields}
    if field is None or decorators.model_validators or validated & {key, "*"}:
        return None
    bounds = [each for each in field.metadata if not callable(each)]
    is_declarative = all(
        type(each).__module__ == "annotated_types" and not hasattr(each, "func") for each in bounds
    )
    if not (is_declarative and _is_plain(field.annotation)):
        return None
    declared: Any = Annotated[field.annotation, None, *bounds]
    return pydantic.TypeAdapter(declared)


def _is_plain(declared: Any) -> bool:
    origin = typing.get_origin(declared)
    if origin is None:
        return declared in _PLAIN
    if origin is typing.Literal:
        return all(type(each) in _PLAIN for each in typing.get_args(declared))
    is_container = origin in (list, dict, typing.Union, type(int | str))
    return is_container and all(map(_is_plain, typing.get_args(declared)))
