"""Joins a trace's spans into a tree, and folds away all that is not a step."""

import itertools
import re

from culpable._io.formats.imported import answer_of
from culpable._io.formats.spans import langgraph
from culpable._io.formats.spans.endings import passes_on
from culpable._io.formats.spans.payloads import (
    Prompts,
    messages_to,
    open_model_call,
    open_tool_call,
    unbox,
    without_envelopes,
)
from culpable._io.formats.spans.span import Span, in_start_order
from culpable._model.frameworks import UNNAMED_GRAPH
from culpable._model.values.messages import is_result
from culpable._model.values.parsing import MAX_DEPTH

_PLUMBING = re.compile(
    r"Runnable[A-Z]\w*(<.*)?|Channel(Write|Read|Invoke)(<.*)?|Branch<.*|_write|_route"
    r"|_control_branch|\w*PromptTemplate|\w*(Output|Tools|Functions)\w*Parser|Prompt|StateModifier"
    r"|turn|running (\d+ )?tools?|running output function.*|execute_event_loop_cycle|Step \d+"
    r"|(?i:agent workflow)|invocation( \[.*\])?",
    re.DOTALL,
)
_HANDOFF = re.compile(r"handoff to (.+)")
_MOST_MISSING_SPANS = 200
_MOST_COMPARISONS = 1_000_000


def join(spans: list[Span], top: Span) -> int:
    """Hang the spans below `top`, and return how many spans inside the trace are missing."""
    by_id = {span.id: span for span in spans}
    orphans: dict[str | None, list[Span]] = {}
    for span in spans:
        parent = by_id.get(span.parent_id or "")
        if parent and parent is not span:
            parent.children.append(span)
        else:
            orphans.setdefault(span.parent_id, []).append(span)
    top.children = [span for siblings in orphans.values() for span in siblings]
    if sum(1 for _ in top.descendants()) < len(spans):
        raise ValueError("its spans are each other's parents")
    missing = 0
    if len(orphans) > 1:
        for parent_id in sorted(filter(None, orphans))[:_MOST_MISSING_SPANS]:
            missing += _adopt(orphans[parent_id], spans, top)
    level = [top]
    for _ in range(MAX_DEPTH + 1):
        for span in level:
            span.children = in_start_order(span.children)
        level = [child for span in level for child in span.children]
        if not level:
            return missing
    raise ValueError(f"its spans are nested more than {MAX_DEPTH} deep, which is the limit")


def _adopt(orphans: list[Span], spans: list[Span], top: Span) -> bool:
    """Put a missing span's children into the shortest span that was open all their time, if any."""
    moving = {span for orphan in orphans for span in (orphan, *orphan.descendants())}
    hosts = [
        span
        for span in spans
        if span not in moving and span.kind != "model" and all(map(span.holds_in_time, orphans))
    ]
    if not hosts:
        return False
    min(hosts, key=lambda span: (span.seconds, span.id)).children += orphans
    top.children = [span for span in top.children if span not in moving]
    return True


def fold(top: Span) -> None:
    """Leave only steps below `top`, which takes on what the spans around them say of the run."""
    _recognise(top)
    is_root = len(top.children) == 1
    while len(top.children) == 1 and top.children[0].kind == "plumbing":
        _make_the_run(top.children[0], top)
        is_root = False
    _fold_below(top, is_covered=False)
    if len(top.children) == 1:
        (only,) = top.children
        has_agents = any(child.kind in ("agent", "chain", "graph") for child in only.children)
        has_nodes = any(child.is_node for child in only.children)
        is_graph = only.kind in ("graph", "agent") and has_nodes and not only.is_node
        if is_graph or (is_root and only.kind == "chain" and has_agents):
            _make_the_run(only, top)
    if len(top.children) == 1 and top.children[0].kind == "graph":
        top.fill_in(top.children[0], "input", "output")
        _dissolve(top.children[0], top)
    _nest_delegates(top)
    _finish(top, Prompts())


def _make_the_run(span: Span, top: Span) -> None:
    """Give the run the name and the values of its only span."""
    unbox(span)
    if span.kind != "plumbing" or span.input is not None:
        top.name = span.name
    span.fill_in(top, "input", "output")
    top.input, top.output = span.input, span.output
    _dissolve(span, top)


def _dissolve(span: Span, top: Span) -> None:
    top.children = span.children
    if top.ending == "returned":
        top.error, top.ending = span.error, span.ending


def _recognise(parent: Span) -> None:
    """Settle what each span is, from the top down."""
    for span in parent.children:
        span.input, span.output = without_envelopes(span.input), without_envelopes(span.output)
    langgraph.mark_nodes(parent)
    for span in parent.children:
        if span.is_unspecific:
            if _PLUMBING.fullmatch(span.name):
                span.kind = "plumbing"
            elif is_result(span.output) and not span.children:
                span.kind = "tool"
        _recognise(span)
    _note_parser_failures(parent.children)
    langgraph.add_routers(parent)


def _note_parser_failures(spans: list[Span]) -> None:
    """Set the `parse_error` of each model call whose output parser raised or gave nothing."""
    for model, parser in itertools.pairwise(spans):
        if model.kind == "model" and "Parser" in parser.name and parser.input is not None:
            gave_none = parser.output in (None, {"output": None}) and parser.ending == "returned"
            model.parse_error = parser.error
            if gave_none and not parser.error:
                model.parse_error = "the parser gave None"


def _fold_below(parent: Span, is_covered: bool) -> None:
    """Replace each wrapper below `parent` with the spans inside it.

    `is_covered` says that an error below here shows in a step above, or was that step's to handle.
    """
    kept = []
    for span in parent.children:
        if span.kind in ("plumbing", "graph"):
            _fold_below(span, is_covered)
        else:
            _fold_below(span, span.error is not None or span.kind in ("model", "tool"))
        unbox(span)
        if span.kind == "plumbing" and not is_covered and _has_own_error(span):
            span.kind = "chain"
        if _is_wrapper(span, parent):
            kept += span.children
        else:
            kept.append(span)
    parent.children = in_start_order(kept)
    inner = [span for span in kept if span.kind != "router"]
    if len(inner) == 1 and _repeats(inner[0], parent):
        _merge(inner[0], parent)
    elif parent.kind == "model" and any(span.kind == "model" for span in kept):
        parent.kind = "chain"


def _has_own_error(span: Span) -> bool:
    return bool(span.error) and not any(passes_on(span, child) for child in span.children)


def _is_wrapper(span: Span, parent: Span) -> bool:
    """Whether a span only surrounds others, and is no step itself."""
    if span.kind == "plumbing":
        return True
    if not span.is_unspecific or _has_own_error(span):
        return False
    if not span.has_content:
        is_idle = span.kind == "chain" and span.parent_id is not None
        holds_agents = all(child.kind in ("agent", "graph") for child in span.children)
        return holds_agents and (bool(span.children) or is_idle)
    return parent.is_node and (span.input, span.output) == (parent.input, parent.output)


def _repeats(inner: Span, outer: Span) -> bool:
    """Whether two spans are one step: a subgraph and its node, or a call that two tracers saw."""
    if inner.kind == "graph":
        return outer.is_node or (
            outer.kind in ("agent", "tool") and inner.name in (UNNAMED_GRAPH, outer.name)
        )
    if inner.kind == outer.kind == "model":
        return True
    if inner.is_named_agent and outer.is_named_agent and not (inner.is_node or outer.is_node):
        return inner.name == outer.name and not outer.has_content
    return inner.name == outer.name and inner.kind == outer.kind == "tool"


def _merge(inner: Span, outer: Span) -> None:
    outer.children.remove(inner)
    outer.children = in_start_order(outer.children + inner.children)
    # One tracer sees the exception, and the other only the text that a model is shown of it.
    is_shown = inner.error and (outer.output is None or str(outer.output) in inner.error)
    if is_shown and inner.kind == outer.kind != "model" and not outer.error:
        outer.error, outer.ending, outer.output = inner.error, inner.ending, None
    outer.fill_in(inner, "input", "output", "model", "finish_reason", "tools")
    outer.fill_in(inner, "tokens_in", "tokens_out")


def _nest_delegates(parent: Span) -> None:
    """Move an agent below the tool call that ran it, if the tracer made it the caller's peer."""
    agents = [span for span in parent.children if span.is_named_agent]
    calls = [(agent, span) for agent in agents for span in agent.children if _is_bare_tool(span)]
    if len(agents) * len(calls) >= _MOST_COMPARISONS:
        agents = []
    for agent in agents:
        hosts = [tool for caller, tool in calls if caller is not agent and _ran(tool, agent)]
        hosts = [tool for tool in hosts if tool not in agent.descendants()]
        if hosts:
            host = min(hosts, key=lambda tool: (agent.name not in tool.name, tool.seconds))
            host.children.append(agent)
            parent.children.remove(agent)
    for span in parent.children:
        _nest_delegates(span)


def _is_bare_tool(span: Span) -> bool:
    return span.kind == "tool" and not span.children


def _ran(tool: Span, agent: Span) -> bool:
    """Whether an agent ran in a tool's time, and either fills it or is named by the tool."""
    if tool.children or not tool.holds_in_time(agent):
        return False
    return (agent.seconds or 0) > 0.8 * (tool.seconds or 0) or agent.name in tool.name


def _finish(span: Span, prompts: Prompts) -> None:
    """Complete each step from the steps inside it."""
    for child in span.children:
        _finish(child, prompts)
    if span.kind == "model":
        open_model_call(span, prompts)
    elif span.kind == "tool":
        open_tool_call(span)
    if any(inner.tokens_in or inner.tokens_out for inner in span.descendants()):
        span.tokens_in = span.tokens_out = None  # They would be counted twice.
    for child in span.children:
        if passes_on(span, child):
            span.error_from = child.error_from or child
    if span.kind in ("agent", "chain") and not span.is_node:
        _speak_for_models(span)
    if span.ending == "returned" and any(child.ending == "paused" for child in span.children):
        span.ending = "paused"


def _speak_for_models(agent: Span) -> None:
    """Give an agent's span without values those of its first and last model call."""
    models = [span for span in agent.children if span.kind == "model"]
    if models and agent.input is None:
        requests = [message for message in messages_to(models[0]) if message.get("role") == "user"]
        agent.input = models[0].input
        if requests:
            agent.input = requests[-1].get("content")
    if models and agent.output is None and agent.ending == "returned":
        agent.output = answer_of(models[-1].output)
    handoffs = (_HANDOFF.fullmatch(span.name) for span in agent.children if span.kind == "tool")
    agent.goto = agent.goto or tuple(handoff[1] for handoff in handoffs if handoff)
