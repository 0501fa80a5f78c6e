"""Makes a run of one trace's spans."""

import heapq
from collections.abc import Iterator
from typing import TypeAlias

from culpable._io.formats.imported import redacted, refused_arguments
from culpable._io.formats.spans.handoffs import SpanOrder
from culpable._io.formats.spans.payloads import argument_of, is_untyped
from culpable._io.formats.spans.span import Span, in_start_order
from culpable._io.formats.spans.tree import fold, join
from culpable._model import Check, Edge, Json, Run, Step, evolve
from culpable._model.frameworks import is_plumbing_name
from culpable._model.graph.flow import infer_edges
from culpable._model.metadata import applications_own
from culpable._model.run import Kind, speaker_of, trimmed_name
from culpable._model.values.marks import mark
from culpable._model.values.parsing import as_text

_KINDS: dict[str, Kind] = {"router": "router", "tool": "tool", "model": "model"}
_ABSENT = mark("cut", "not in the trace")
_EXPORTERS_KEYS = ("attributes", "resourceAttributes", "scope", "tags")
_FRAMEWORK_TAGS = ("graph:step:", "seq:step:", "map:key:", "langsmith:")

_Index: TypeAlias = dict[Span | None, int]
"""The index of each span's step."""


class NoSteps(ValueError):
    """A trace of something else, such as a health check."""


def run_of(trace_id: str, spans: list[Span], lacks: str | None = None) -> Run:
    """The run in one trace's spans. `lacks` says why they may not be all of the trace."""
    for span in spans:
        _trim_names(span)
    summaries = [span for span in spans if span.kind == "trace"][:1]
    spans = in_start_order([span for span in spans if span.kind != "trace"])
    if all(span.kind == "plumbing" for span in spans):
        raise NoSteps
    top = Span(id="", name="", kind="trace")
    top.start = min((span.start for span in spans if span.start is not None), default=None)
    top.end = max((span.end for span in spans if span.end is not None), default=None)
    missing = join(spans, top)
    outer = [*summaries, *top.children]
    root = top.children[0] if len(top.children) == 1 else None
    fold(top)
    if not top.children:
        raise NoSteps
    order = SpanOrder(top)
    parent_of = _parents_in_order(top)
    index: _Index = {span: place for place, span in enumerate(parent_of)}
    steps = tuple(_step(span, parent, index, order) for span, parent in parent_of.items())

    if root and root.kind != "plumbing":
        top.name = top.name or root.name
    for summary in summaries:
        top.fill_in(summary, "input", "output")
        if summary.name != "trace":
            top.name = summary.name
    _complete(top, is_whole=not lacks or bool(root and root.parent_id is None))
    threads = (span.thread or as_text(span.metadata.get("thread_id")) for span in outer + spans)
    tags = (tag for span in outer for tag in span.tags if not tag.startswith(_FRAMEWORK_TAGS))
    run = Run(
        id=trace_id,
        trace_id=trace_id,
        name=top.name,
        thread=next(filter(None, threads), None),
        tags=tuple(dict.fromkeys(tags)),
        metadata=_metadata_of([*outer, *top.children]),
        input=top.input,
        output=top.output,
        error=top.error,
        error_from=index.get(top.error_from),
        ending=top.ending,
        steps=tuple(map(_with_absence_marked, steps)),
        edges=_edges(steps, top, index, order),
        output_from=tuple(sorted(index[span] for span in _authors(top))),
        started_at=top.start,
        latency_ms=_milliseconds(top),
        checks=tuple(
            Check(name="recording", status="skipped", method="recording", reason=reason)
            for reason in filter(None, (lacks, *_gaps(missing, spans, steps)))
        ),
    )
    refusing = [index[span] for span in parent_of if span.refused_its_arguments]
    return _with_refusals(redacted(run), refusing)


def _metadata_of(outer: list[Span]) -> dict[str, Json]:
    """The application's own keys on a trace's outermost spans. The first to have one decides."""
    metadata: dict[str, Json] = {}
    for span in outer:
        for key, value in applications_own(span.own_attributes | span.metadata).items():
            if key not in _EXPORTERS_KEYS:
                metadata.setdefault(key, value)
    return metadata


def _trim_names(span: Span) -> None:
    """A name that came from a folded YAML string ends in a line break."""
    if span.metadata.get("langgraph_node") == span.name:
        span.metadata["langgraph_node"] = trimmed_name(span.name)
    span.name = trimmed_name(span.name) or "span"


def _with_refusals(run: Run, refusing: list[int]) -> Run:
    """`run`, in which the agents that called these tools answer for the refused arguments."""
    steps, checks = list(run.steps), list(run.checks)
    for index in refusing:
        tool = evolve(steps[index], ending="refused")
        steps[index] = tool
        models = [steps[earlier] for earlier in tool.after if steps[earlier].kind == "model"]
        writer = tool.parent
        if models:
            writer = speaker_of(run, models[-1]).index
        checks.append(refused_arguments(tool, writer))
    return evolve(run, steps=tuple(steps), checks=tuple(checks))


def _parents_in_order(top: Span) -> dict[Span, Span]:
    """Each step's parent. Steps are by start, and after their parent even if clocks disagree."""
    rank = {span: place for place, span in enumerate(top.descendants())}
    parent_of = {}
    waiting = [(span.moment, rank[span], span, top) for span in top.children]
    heapq.heapify(waiting)
    while waiting:
        start, _, span, parent = heapq.heappop(waiting)
        parent_of[span] = parent
        for child in span.children:
            heapq.heappush(waiting, (max(child.moment, start), rank[child], child, span))
    return parent_of


def _step(span: Span, parent: Span, index: _Index, order: SpanOrder) -> Step:
    kind = _KINDS.get(span.kind, "agent")
    earlier = [index[other] for other in order.after[span] if index[other] < index[span]]
    step = Step(
        index=index[span],
        agent=span.name,
        kind=kind,
        parent=index.get(parent),
        plumbing=span.superstep is not None and is_plumbing_name(span.name, parent in index),
        input=span.input,
        output=span.output,
        argument=argument_of(span),
        untyped=is_untyped(span),
        goto=tuple(map(trimmed_name, span.goto)),
        error=span.error,
        error_from=index.get(span.error_from),
        ending=span.ending,
        source=span.source,
        model=span.model,
        tokens_in=span.tokens_in,
        tokens_out=span.tokens_out,
        parse_error=span.parse_error,
        started_at=span.start,
        latency_ms=_milliseconds(span),
        after=tuple(sorted(earlier)),
    )
    if kind in ("tool", "router"):
        step = evolve(step, role=kind)
    elif kind == "model":
        step = evolve(step, finish_reason=span.finish_reason, tools=span.tools, source=None)
    if span.is_node and isinstance(span.output, dict):
        # With no `output_keys`, nothing is cleared as unread, so writes need not all show as edges.
        step = evolve(step, writes=tuple(span.output), appends=order.appends.get(span, ()))
    return step


def _with_absence_marked(step: Step) -> Step:
    """A step with a placeholder for values that its tracer did not record.

    Many tracers record none by default, and no contract may take that for `None`.
    """
    if step.input is not None or step.output is not None:
        return step
    if step.ending != "returned":
        return evolve(step, input=_ABSENT)
    return evolve(step, input=_ABSENT, output=_ABSENT)


def _milliseconds(span: Span) -> float | None:
    if span.seconds is None:
        return None
    return round(span.seconds * 1000, 3)


def _edges(steps: tuple[Step, ...], top: Span, index: _Index, order: SpanOrder) -> tuple[Edge, ...]:
    edges = infer_edges(steps, top.input, skip={index[span] for span in order.into})
    edges += [
        Edge(source=index[source], target=index[span], fields=fields, observed=observed)
        for span, handoffs in order.into.items()
        for source, fields, observed in handoffs
        if index[source] < index[span]
    ]
    return tuple(sorted(edges, key=lambda edge: (edge.target, edge.source)))


def _complete(top: Span, is_whole: bool) -> None:
    """Fill in what no span said of the run from its first step and, if it `is_whole`, its last."""
    steps = [span for span in top.children if span.kind != "router"] or top.children
    top.name = top.name or steps[0].name
    top.fill_in(steps[0], "input")
    if is_whole and top.output is None and top.ending == "returned":
        last = max(reversed(steps), key=lambda span: span.end or span.moment)
        top.output, top.error, top.ending = last.output, last.error, last.ending
        top.error_from = None
        if last.error:
            top.error_from = last.error_from or last


def _authors(top: Span) -> list[Span]:
    """The steps that wrote the result: a graph's last writers, or whoever said the same."""
    steps = [span for span in top.children if span.kind != "router" and span.output is not None]
    if top.output is None or not steps:
        return []
    writers = [span for span in steps if span.is_node and span.output]
    if writers:
        return [span for span in writers if span.superstep == writers[-1].superstep]
    return [span for span in steps if span.output == top.output][-1:] or steps[-1:]


def _gaps(missing: int, spans: list[Span], steps: tuple[Step, ...]) -> Iterator[str]:
    if missing:
        some = "1 span is" if missing == 1 else f"{missing} spans are"
        yield f"{some} missing from the trace, so what ran inside was placed by its time"
    if any(span.is_trimmed for span in spans):
        yield "the tracer dropped some attributes: raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"
    models = [step for step in steps if step.kind == "model"]
    for whose, among in (("the spans", steps), ("the spans of its model calls", models)):
        if among and all(step.input is None and step.output is None for step in among):
            yield (
                f"{whose} carry no content, so what was said is unchecked: "
                "turn on the tracer's capture of content"
            )
            return
