"""Finds a LangGraph run's nodes and routers among its spans, and what each of them returned."""

import itertools
import re
from typing import Any

from culpable._io.formats.spans.endings import update_of
from culpable._io.formats.spans.payloads import inside, unbox
from culpable._io.formats.spans.span import Span, as_count, in_start_order
from culpable._model import Json
from culpable._model.values.parsing import as_dict, as_text, parsed

_END = "__end__"
_LABEL = re.compile(r"[\w.:-]{1,64}")
_SEND = re.compile(r"Send\(node=['\"]([^'\"]+)")
_COMMAND_KEYS = {"graph", "update", "resume", "goto", "lg_name", "lc_direct_tool_output"}


def mark_nodes(parent: Span) -> None:
    """Mark the nodes among the children of `parent`, which is then a graph."""
    for span in parent.children:
        # Whatever runs inside a node inherits the node's metadata.
        if span.metadata.get("langgraph_node") == span.name and _task(span) != _task(parent):
            span.superstep = as_count(span.metadata.get("langgraph_step")) or 0
            span.kind = "agent"
            if not parent.is_node:
                parent.kind = "graph"
            _open_node(span)


def _task(span: Span) -> list[Json]:
    return [span.metadata.get(f"langgraph_{key}") for key in ("node", "step", "checkpoint_ns")]


def _open_node(node: Span) -> None:
    """Make a node's span hold its state and its update, out of any box or command."""
    # A state may well have a key called `input` or `output`, so little is taken for a box.
    if node.is_boxed:
        if node.was_sent:
            node.input = inside(node.input, "input")
        result = inside(node.output, "output")
        if result is None or _commands_in(result):
            node.output = result
        node.is_boxed = False
    commands = _commands_in(node.output)
    if not commands:
        return
    node.goto = tuple(
        name for command in commands for name in _destinations_in(command.get("goto"))
    )
    updates = [update for update in map(update_of, commands) if update is not None]
    merged = {key: value for update in updates for key, value in as_dict(update).items()}
    node.output = merged or None
    if updates and not merged:  # The state is no mapping.
        node.output = updates[0]


def _commands_in(value: Json) -> list[dict[str, Any]]:
    """The commands that a node returned. It is empty unless `value` is one, or a list of them."""
    if isinstance(value, str) and value.startswith("Command("):
        value = parsed(f"[{value}]", reprs=True)
    commands = _items_of(value)
    if not all(map(_is_command, commands)):
        return []
    if len(commands) == 1 and len(commands[0]) == 1:  # An update with one key, called `goto`.
        return []
    return commands


def _is_command(value: Json) -> bool:
    if not isinstance(value, dict):
        return False
    return ("goto" in value or "update" in value) and value.keys() <= _COMMAND_KEYS


def _items_of(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [value]


def _destinations_in(value: Json) -> list[str]:
    """The nodes that a router's result or a command's `goto` names."""
    names = []
    for item in _items_of(value):
        if isinstance(item, dict):
            item = item.get("node")
        name = as_text(item) or ""
        send = _SEND.match(name)
        if send:
            names.append(send[1])
        elif name:
            names.append(name)
    return list(dict.fromkeys(names))


def add_routers(graph: Span) -> None:
    """Make the routers steps beside their nodes, once all the spans below those are known."""
    nodes = [span for span in graph.children if span.is_node]
    routers = [router for node in nodes for router in _take_routers(node)]
    for node in nodes:
        # The entry, and the task by which older releases apply a command, are no steps.
        if node.name == "__start__" or _commands_in(node.input):
            node.kind, node.superstep = "plumbing", None
    if routers or any(node.is_node for node in nodes):
        graph.children = in_start_order(graph.children + routers)
        _settle(graph)


def _take_routers(node: Span) -> list[Span]:
    """Take out of a node's span the routing functions that the graph called after it."""
    routers: list[Span] = []
    for span in reversed(node.children):
        if _is_router(span, node):
            routers.insert(0, span)
        elif span.kind != "plumbing":
            break
    for router in routers:
        node.children.remove(router)
        unbox(router)
        router.kind, router.superstep, router.node = "router", node.superstep, node
        router.parent_id = node.parent_id
        if router.error and node.error:
            node.error, node.ending = None, "returned"
    return routers


def _is_router(span: Span, node: Span) -> bool:
    if not span.is_unspecific:
        return False
    choices = _items_of(span.output)
    if span.is_boxed:
        choices = _items_of(inside(span.output, "output"))
    positions = [tag for tag in span.tags if tag.startswith("seq:step:")]
    if positions:  # The node's own function is first in its sequence, and its routers are last.
        names_nodes = all(not isinstance(choice, dict) or "node" in choice for choice in choices)
        return positions[-1] != "seq:step:1" and names_nodes and node.output != span.output
    if isinstance(node.input, dict) and not node.input.keys() <= as_dict(span.input).keys():
        return False
    return "langgraph_node" in span.metadata and all(map(_is_destination, choices))


def _is_destination(value: Json) -> bool:
    if isinstance(value, str):
        return bool(_LABEL.fullmatch(value) or _SEND.match(value))
    return isinstance(value, bool) or (isinstance(value, dict) and {"node", "arg"} <= value.keys())


def supersteps(spans: list[Span]) -> list[list[Span]]:
    """One graph's nodes and routers, grouped by the round in which they ran."""
    rounds: dict[int, list[Span]] = {}
    for span in spans:
        if span.superstep is not None:
            rounds.setdefault(span.superstep, []).append(span)
    return [rounds[number] for number in sorted(rounds)]


def _settle(graph: Span) -> None:
    """Work out where each router sent the run, and put back the keys that a tracer dropped."""
    rounds = supersteps(graph.children)
    if isinstance(graph.input, str) and rounds:
        graph.input = _under_its_key(graph.input, None, [rounds[0][0].input, graph.output])
    for spans, following in itertools.pairwise([*rounds, []]):
        nodes = [span for span in following if span.is_node]
        for span in spans:
            if isinstance(span.input, str):
                span.input = _under_its_key(span.input, None, [graph.input, graph.output])
        seen_by_router = {span.node: span.input for span in spans}
        later_states = [*(node.input for node in nodes[:8]), graph.output]
        for span in spans:
            if span.kind == "router":
                span.goto = _goto_of(span, nodes, len(spans) <= 2, graph)
            else:
                states = [seen_by_router.get(span), *later_states]
                span.output = _under_its_key(span.output, span.input, states)


def _goto_of(router: Span, following: list[Span], is_alone: bool, graph: Span) -> tuple[str, ...]:
    """Where a router sent the run. It `is_alone` if only it and its node ran in their round."""
    names = tuple(dict.fromkeys(node.name for node in following))
    chosen = tuple(_destinations_in(router.output))
    if router.ending != "returned" or router.output == []:
        return ()
    if chosen and set(chosen) <= {*names, _END}:
        return chosen
    # It returned a label, which a path map that the trace does not show turned into a node.
    if not names and graph.ending == "returned":
        return (_END,)
    if is_alone:
        return names
    return ()


def _under_its_key(value: Json, before: Json, states: list[Json]) -> Json:
    """`value` under the key that it has in a state. OpenInference drops a mapping's only key."""
    states = [state for state in states if isinstance(state, dict)]
    if value is None or not states:
        return value
    if isinstance(value, dict) and any(value.keys() & state.keys() for state in states):
        return value
    for state in states:
        keys = [key for key, item in state.items() if item == value or parsed(item) == value]
        changed = [key for key in keys if as_dict(before).get(key) != state[key]] or keys
        if len(changed) == 1 and value not in ({}, []):
            return {changed[0]: state[changed[0]]}
    return value
