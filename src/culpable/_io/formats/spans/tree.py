"""Joins a trace's spans into a tree, and folds away all that is not a step."""

import itertools
import re

from culpable._io.formats.spans import langgraph
from culpable._io.formats.spans.endings import passes_on
from culpable._io.formats.spans.payloads import (
    Prompts,
    messages_to,
    open_model_call,
    open_tool_call,
    plain,
    unbox,
)
from culpable._io.formats.spans.span import Span, in_start_order
from culpable._model.frameworks import UNNAMED_GRAPH
from culpable._model.values.hosted import hosted_calls_in
from culpable._model.values.messages import is_result, text_in
from culpable._model.values.parsing import MAX_DEPTH

_PLUMBING = re.compile(
    r"Runnable[A-Z]\w*(<.*)?|Channel(Write|Read|Invoke)(<.*)?|Branch<.*|_write|_route"
    r"|_control_branch|\w*PromptTemplate|\w*(Output|Tools|Functions)\w*Parser|Prompt|StateModifier"
    r"|turn|running (\d+ )?tools?|running output function.*|execute_event_loop_cycle|Step \d+"
    r"|(?i:agent workflow)|invocation( \[.*\])?",
    re.DOTALL,
)
_HANDOFF = re.compile(r"handoff to (.+)")
_ADOPTIONS = 200


def joined(spans: list[Span], top: Span) -> int:
    """Hangs the spans below `top`. Returns how many spans inside the trace are missing."""
    by_id = {span.id: span for span in spans}
    orphans: dict[str | None, list[Span]] = {}
    for span in spans:
        parent = by_id.get(span.parent_id or "")
        if parent and parent is not span:
            parent.children.append(span)
        else:
            orphans.setdefault(span.parent_id, []).append(span)
    top.children = [span for group in orphans.values() for span in group]
    if sum(1 for _ in top.descendants()) < len(spans):
        raise ValueError("its spans are each other's parents")
    missing = 0
    if len(orphans) > 1:
        for parent_id in sorted(filter(None, orphans))[:_ADOPTIONS]:
            missing += _adopted(orphans[parent_id], spans, top)
    level = [top]
    for _ in range(MAX_DEPTH + 1):
        for span in level:
            span.children = in_start_order(span.children)
        level = [child for span in level for child in span.children]
        if not level:
            return missing
    raise ValueError(f"its spans are nested more than {MAX_DEPTH} deep, which is the limit")


def _adopted(group: list[Span], spans: list[Span], top: Span) -> bool:
    """Puts the children of a missing span into the shortest span that was open all their time."""
    own = {each for span in group for each in (span, *span.descendants())}
    hosts = [
        span
        for span in spans
        if span not in own and span.kind != "model" and all(map(span.holds_in_time, group))
    ]
    if not hosts:
        return False
    min(hosts, key=lambda span: (span.seconds, span.id)).children += group
    top.children = [span for span in top.children if span not in own]
    return True


def fold(top: Span) -> None:
    """Leaves only steps below `top`, which takes on what the spans around them say of the run."""
    _recognise(top)
    is_root = len(top.children) == 1
    while len(top.children) == 1 and top.children[0].kind == "plumbing":
        _absorb(top)
        is_root = False
    _fold_below(top)
    if len(top.children) == 1:
        only = top.children[0]
        has_agents = any(child.kind in ("agent", "chain", "graph") for child in only.children)
        is_graph = only.kind in ("graph", "agent") and any(c.is_node for c in only.children)
        if (is_graph and not only.is_node) or (only.kind == "chain" and has_agents and is_root):
            _absorb(top)
        if len(top.children) == 1 and top.children[0].kind == "graph":
            _absorb(top, keep_values=True)
    _nest_delegates(top)
    _finish(top, Prompts())


def _absorb(top: Span, keep_values: bool = False) -> None:
    """Makes the only span below `top` the run itself."""
    (span,) = top.children
    top.children = span.children
    if span.kind != "graph":
        unbox(span)
    if not keep_values and (span.kind != "plumbing" or span.input is not None):
        top.name = span.name
    if span.input is not None and not (keep_values and top.input is not None):
        top.input = span.input
    if span.output is not None and not (keep_values and top.output is not None):
        top.output = span.output
    if top.ending == "returned":
        top.error, top.ending = span.error, span.ending


def _recognise(parent: Span) -> None:
    """Settles what each span is, from the top down."""
    for span in parent.children:
        span.input, span.output = plain(span.input), plain(span.output)
    langgraph.mark_nodes(parent)
    for span in parent.children:
        if span.kind in ("chain", "agent") and not span.is_node and not span.is_named_agent:
            if _PLUMBING.fullmatch(span.name):
                span.kind = "plumbing"
            elif is_result(span.output) and not span.children:
                span.kind = "tool"
        _recognise(span)
    _note_parser_failures(parent.children)
    routers = [r for span in parent.children if span.is_node for r in langgraph.take_routers(span)]
    for span in parent.children:
        if span.is_node and langgraph.is_bookkeeping(span):
            span.kind, span.superstep = "plumbing", None
    if any(span.is_node for span in parent.children) or routers:
        parent.children = in_start_order(parent.children + routers)
        langgraph.settle(parent)


def _note_parser_failures(spans: list[Span]) -> None:
    """Sets the `parse_error` of each model call whose output parser raised or gave nothing."""
    for model, parser in itertools.pairwise(spans):
        if model.kind == "model" and "Parser" in parser.name and parser.input is not None:
            gave_none = parser.output in (None, {"output": None}) and parser.ending == "returned"
            model.parse_error = parser.error
            if gave_none and not parser.error:
                model.parse_error = "the parser gave None"


def _fold_below(parent: Span, is_covered: bool = False) -> None:
    """Replaces each wrapper below `parent` with the spans inside it.

    `is_covered` says that an error below here shows in a step above, or was that step's to handle.
    """
    kept = []
    for span in parent.children:
        if span.kind in ("plumbing", "graph"):
            _fold_below(span, is_covered)
        else:
            _fold_below(span, span.error is not None or span.kind in ("model", "tool"))
        if span.kind != "graph":
            unbox(span)
        if span.kind == "plumbing" and span.error and not is_covered and _raised_it(span):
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


def _raised_it(span: Span) -> bool:
    return not any(passes_on(span, child) for child in span.children)


def _is_wrapper(span: Span, parent: Span) -> bool:
    """Whether a span only surrounds others, and is no step itself."""
    if span.kind == "plumbing":
        return True
    if span.kind not in ("chain", "agent") or span.is_node or span.is_named_agent:
        return False
    if span.error and _raised_it(span):
        return False
    if span.input is None and span.output is None:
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
        return inner.name == outer.name and outer.input is None and outer.output is None
    return inner.name == outer.name and inner.kind == outer.kind == "tool"


def _merge(inner: Span, outer: Span) -> None:
    outer.children = in_start_order([s for s in outer.children if s is not inner] + inner.children)
    # One tracer sees the exception, and the other only the text that a model is shown of it.
    is_shown = inner.error and (outer.output is None or str(outer.output) in inner.error)
    if is_shown and inner.kind == outer.kind != "model" and not outer.error:
        outer.error, outer.ending, outer.output = inner.error, inner.ending, None
    for field in ("input", "output", "model", "tokens_in", "tokens_out", "finish_reason", "tools"):
        if getattr(outer, field) is None:
            setattr(outer, field, getattr(inner, field))


def _nest_delegates(parent: Span) -> None:
    """Moves an agent below the tool call that ran it, if the tracer made it the caller's peer."""
    agents = [span for span in parent.children if span.is_named_agent]
    tools = [(a, s) for a in agents for s in a.children if s.kind == "tool" and not s.children]
    if len(agents) * len(tools) >= 1_000_000:
        agents = []  # Comparing them all would take too long.
    for agent in agents:
        hosts = [
            tool
            for caller, tool in tools
            if caller is not agent and not tool.children and _ran(tool, agent)
        ]
        hosts = [tool for tool in hosts if tool not in set(agent.descendants())]
        if hosts:
            host = min(hosts, key=lambda tool: (agent.name not in tool.name, tool.seconds))
            host.children.append(agent)
            parent.children.remove(agent)
    for span in parent.children:
        _nest_delegates(span)


def _ran(tool: Span, agent: Span) -> bool:
    fills_it = (agent.seconds or 0) > 0.8 * (tool.seconds or 0)
    return tool.holds_in_time(agent) and (fills_it or agent.name in tool.name)


def _finish(span: Span, prompts: Prompts) -> None:
    """Completes each step from the steps inside it."""
    for child in span.children:
        _finish(child, prompts)
    if span.kind == "model":
        open_model_call(span, prompts)
    elif span.kind == "tool":
        open_tool_call(span)
    if any(each.tokens_in or each.tokens_out for each in span.descendants()):
        span.tokens_in = span.tokens_out = None
    failed = next((child for child in reversed(span.children) if passes_on(span, child)), None)
    span.error_from = failed and (failed.error_from or failed)
    if span.kind in ("agent", "chain") and not span.is_node:
        _speak_for_models(span)
    if span.ending == "returned" and any(child.ending == "paused" for child in span.children):
        span.ending = "paused"


def _speak_for_models(agent: Span) -> None:
    """Gives an agent's span without values those of its first and last model call."""
    models = [span for span in agent.children if span.kind == "model"]
    if models and agent.input is None:
        asked = [each for each in messages_to(models[0]) if each.get("role") == "user"]
        agent.input = models[0].input
        if asked:
            agent.input = asked[-1].get("content")
    if models and agent.output is None and agent.ending == "returned":
        agent.output = models[-1].output
        if hosted_calls_in(agent.output):
            agent.output = text_in(agent.output) or agent.output
    handoffs = (_HANDOFF.fullmatch(span.name) for span in agent.children if span.kind == "tool")
    agent.goto = agent.goto or tuple(found[1] for found in handoffs if found)
