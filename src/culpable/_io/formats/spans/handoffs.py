"""Which step followed which, and what it is seen to have received."""

import heapq
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from culpable._io.formats.spans.langgraph import supersteps
from culpable._io.formats.spans.payloads import messages_to, tool_calls_of
from culpable._io.formats.spans.span import Span
from culpable._model import Json
from culpable._model.values.parsing import as_dict, as_list
from culpable._model.values.paths import scalars_in

_WIDEST = 256  # A step is put after no more than this many parallel ones.
_MOST_LINKS = 100_000  # Between one round of a graph and the next.
_SHORTEST_QUOTE = 15


class SpanEdge(NamedTuple):
    """A handoff into a span, before the spans have been numbered as steps."""

    source: Span
    fields: tuple[str, ...]
    observed: bool


class SpanOrder:
    """The order of the steps below `top`, and the handoffs that their spans show.

    Attributes:
        after: For each step, those that it followed.
        into: The handoffs into a step. One that is left out is for `infer_edges` to work out.
        appends: For each node, the keys that a reducer merged.
    """

    def __init__(self, top: Span) -> None:
        self.after: dict[Span, list[Span]] = {}
        self.into: dict[Span, list[SpanEdge]] = {}
        self.appends: dict[Span, tuple[str, ...]] = {}
        for parent in (top, *top.descendants()):
            graphs: dict[str | None, list[Span]] = {}
            for span in parent.children:
                if span.superstep is not None:
                    graphs.setdefault(span.parent_id, []).append(span)
            for spans in graphs.values():
                self._follow_graph(supersteps(spans), parent.output)
            self._follow_clock(parent.children)

    def _follow_graph(self, rounds: list[list[Span]], final: Json) -> None:
        """Links each round of a graph to the one before. `final` is the graph's last state."""
        writers: dict[str, Span] = {}
        for before, spans in zip([[], *rounds], rounds, strict=False):
            routed = {span.node for span in before}
            ends = [s for s in before if s not in routed and s.ending == "returned"]
            ends = ends[-max(_MOST_LINKS // len(spans), 1) :]
            attempts: dict[str, Span] = {}
            for span in spans:
                task = f"{span.name} {span.metadata.get('langgraph_path')}"
                failed = attempts.get(task)
                if span.node and span.node.is_node:
                    self._link(span, [span.node])
                elif span.node:
                    self._link(span, [])
                else:
                    self._link(span, _leading_to(span, ends))
                    self._link_quoted(span, writers)
                    if failed and failed.error:
                        self.after[span] = [failed]
                    attempts[task] = span
            writers |= {key: span for span in spans if span.is_node for key in changes_of(span)}
        for spans, following in zip(rounds, [*rounds[1:], []], strict=True):
            states = [as_dict(span.input) for span in following[:1]] + [as_dict(final)]
            for span in spans:
                self.appends[span] = tuple(_appended(span, states))

    def _link(self, span: Span, sources: list[Span]) -> None:
        self.after[span], self.into[span] = sources, []
        is_sent = "__pregel_push" in str(span.metadata.get("langgraph_triggers"))
        for source in dict.fromkeys(sources):
            writer = source.node or source
            if source.node and is_sent:  # Its input is what the router made for it.
                self.into[span].append(SpanEdge(source, tuple(as_dict(span.input)), True))
            elif writer.is_node:
                keys = _received(changes_of(writer), span.input)
                self.into[span].append(SpanEdge(writer, keys, bool(keys)))
        self.into[span] = list(dict.fromkeys(self.into[span]))

    def _link_quoted(self, node: Span, writers: dict[str, Span]) -> None:
        """Links a node to the writers of older keys that it quotes. It is given them all."""
        linked = {handoff.source for handoff in self.into[node]}
        older = {key: writers[key] for key in as_dict(node.input) if key in writers}
        older = {key: writer for key, writer in older.items() if writer not in linked}
        if not older:
            return
        used = [changes_of(node), *(s.input for s in node.children if s.kind in ("model", "tool"))]
        said = "\n".join(_texts(used))
        quoted: dict[Span, list[str]] = {}
        for key, writer in older.items():
            texts = (text for text in _texts(writer.output[key]) if len(text) > _SHORTEST_QUOTE)
            if any(text in said for text in islice(texts, 20)):
                quoted.setdefault(writer, []).append(key)
        self.into[node] += [SpanEdge(writer, tuple(keys), True) for writer, keys in quoted.items()]

    def _follow_clock(self, spans: list[Span]) -> None:
        """Puts each span after those that had ended when it began."""
        running: list[tuple[float, int, Span]] = []
        latest: dict[Span, None] = {}
        model: Span | None = None
        unanswered: list[Json] = []
        for place, span in enumerate(spans):
            while running and running[0][0] <= span.moment:
                ended = heapq.heappop(running)[2]
                for earlier in self.after[ended]:
                    latest.pop(earlier, None)
                latest[ended] = None
            if model and span.kind == "tool" and span.name in unanswered:
                # Calls that one reply asked for are parallel, however the clock fell.
                unanswered.remove(span.name)
                self.after[span], self.into[span] = [model], [SpanEdge(model, (), True)]
            self.after.setdefault(span, list(latest)[-_WIDEST:])
            senders = [each for each in self.after[span] if span.name in each.goto]
            if senders and span not in self.into:  # A handoff passes the conversation on.
                self.into[span] = [SpanEdge(each, (), True) for each in senders]
            if span.kind == "model":
                model, unanswered = span, [call.get("name") for call in tool_calls_of(span)]
                self._link_model(span)
            heapq.heappush(running, (span.end or span.moment, place, span))

    def _link_model(self, model: Span) -> None:
        """Links a model call to the calls before it. One is observed if the prompt quotes it."""
        heard = [message.get("content") for message in messages_to(model)]
        if heard and all(source.kind in ("tool", "model") for source in self.after[model]):
            self.into[model] = [
                SpanEdge(source, (), any(_says(text, source.output) for text in heard))
                for source in self.after[model]
            ]


def _says(message: Json, value: Json) -> bool:
    if value is None or value == "":
        return False
    is_quoted = isinstance(value, str) and len(value) > _SHORTEST_QUOTE and value in str(message)
    return bool(message == value or message == str(value) or is_quoted)


def _leading_to(node: Span, ends: list[Span]) -> list[Span]:
    """The steps of the round before that led to a node. A trace seldom says which they are."""
    triggers = [str(each) for each in as_list(node.metadata.get("langgraph_triggers"))]
    joined = {
        name for each in triggers for name in each.removeprefix("join:").split(":")[0].split("+")
    }
    named = [span for span in ends if node.name in span.goto or (span.node or span).name in joined]
    return named or [span for span in ends if not span.goto] or ends


def changes_of(node: Span) -> dict[str, Json]:
    """What a node wrote, less what it only handed back, as a subgraph does with the whole state."""
    if not isinstance(node.output, dict):
        return {}
    update, given = node.output, as_dict(node.input)
    changes = {key: item for key, item in update.items() if key not in given or given[key] != item}
    return changes or update


def _received(update: dict[str, Json], given: Json) -> tuple[str, ...]:
    """The keys of a node's update that show in what the next step was given."""
    if isinstance(given, dict) and not given.keys().isdisjoint(update):
        return tuple(key for key in update if key in given)
    texts = set(_texts(given))
    return tuple(key for key, value in update.items() if not texts.isdisjoint(_texts(value)))


def _texts(value: Json) -> Iterator[str]:
    return (each for _, each in scalars_in(value) if isinstance(each, str) and len(each) > 3)


def _appended(node: Span, states: list[dict[str, Json]]) -> Iterator[str]:
    """The keys that a reducer merged, as the next state does not hold just what was written."""
    if not isinstance(node.output, dict):
        return
    for key, value in node.output.items():
        state = next((state for state in states if key in state), None)
        if state is not None and state[key] != value:
            yield key
