"""Finds a LangGraph run's nodes and routers among its spans, and what each of them returned."""

import re

from culpable._io.formats.numbers import as_count
from culpable._io.formats.spans.commands import SEND, commands_in, places_in, update_of
from culpable._io.formats.spans.payloads import inside, unbox
from culpable._io.formats.spans.span import Span
from culpable._model import Json
from culpable._model.values.parsing import as_dict, parsed

END = "__end__"

_LABEL = re.compile(r"[\w.:-]{1,64}")


def mark_nodes(parent: Span) -> None:
    """Marks the nodes among the children of `parent`, which is then a graph."""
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
    """Makes a node's span hold its state and its update, out of any box or command."""
    # A state may well have a key called `input` or `output`, so little is taken for a box.
    if node.is_boxed:
        if "__pregel_push" in str(node.metadata.get("langgraph_triggers")):
            node.input = inside(node.input, "input")
        result = inside(node.output, "output")
        if result is None or commands_in(result):
            node.output = result
        node.is_boxed = False
    commands = commands_in(node.output)
    if commands:
        node.goto = tuple(place for each in commands for place in places_in(each.get("goto")))
        updates = [each for each in map(update_of, commands) if each is not None]
        merged = {key: value for each in updates for key, value in as_dict(each).items()}
        node.output = merged or None
        if updates and not merged:  # The state is no mapping.
            node.output = updates[0]


def is_bookkeeping(node: Span) -> bool:
    """Whether a node is the entry, or the task by which older releases apply a command."""
    return node.name == "__start__" or bool(commands_in(node.input))


def take_routers(node: Span) -> list[Span]:
    """Takes out of a node's span the routing functions that the graph called after it."""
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
    if span.kind not in ("chain", "agent") or span.is_named_agent or span.is_node:
        return False
    items = span.output
    if span.is_boxed:
        items = inside(items, "output")
    if not isinstance(items, list):
        items = [items]
    places = [tag for tag in span.tags if tag.startswith("seq:step:")]
    if places:  # The node's own function is first in its sequence, and its routers are last.
        is_choice = all(not isinstance(each, dict) or "node" in each for each in items)
        return places[-1] != "seq:step:1" and is_choice and node.output != span.output
    if isinstance(node.input, dict) and not node.input.keys() <= as_dict(span.input).keys():
        return False
    return "langgraph_node" in span.metadata and all(map(_is_destination, items))


def _is_destination(value: Json) -> bool:
    if isinstance(value, str):
        return bool(_LABEL.fullmatch(value) or SEND.match(value))
    return isinstance(value, bool) or (isinstance(value, dict) and {"node", "arg"} <= value.keys())


def supersteps(spans: list[Span]) -> list[list[Span]]:
    """One graph's nodes and routers, grouped by the round in which they ran."""
    rounds: dict[int, list[Span]] = {}
    for span in spans:
        if span.superstep is not None:
            rounds.setdefault(span.superstep, []).append(span)
    return [rounds[number] for number in sorted(rounds)]


def settle(graph: Span) -> None:
    """Works out where each router sent the run, and puts back the keys that a tracer dropped."""
    rounds = supersteps(graph.children)
    if isinstance(graph.input, str) and rounds:
        graph.input = _under_its_key(graph.input, None, [rounds[0][0].input, graph.output])
    for spans, following in zip(rounds, [*rounds[1:], []], strict=True):
        nodes = [span for span in following if span.is_node]
        for span in spans:
            if isinstance(span.input, str):
                span.input = _under_its_key(span.input, None, [graph.input, graph.output])
        routed = {span.node: span.input for span in spans}
        for span in spans:
            if span.kind == "router":
                span.goto = _route(span, nodes, len(spans) <= 2, graph)
            else:
                states = [routed.get(span), *(node.input for node in nodes[:8]), graph.output]
                span.output = _under_its_key(span.output, span.input, states)


def _route(router: Span, following: list[Span], is_alone: bool, graph: Span) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(node.name for node in following))
    chosen = tuple(places_in(router.output))
    if router.ending != "returned" or router.output == []:
        return ()
    if chosen and set(chosen) <= {*names, END}:
        return chosen
    # It returned a label, which a path map that the trace does not show turned into a node.
    if not names and graph.ending == "returned":
        return (END,)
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
