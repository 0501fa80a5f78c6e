"""Which step followed which, and what it is seen to have received."""

import heapq
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from culpable._io.formats.spans.langgraph import supersteps
from culpable._io.formats.spans.payloads import messages_to, tool_calls_of
from culpable._io.formats.spans.span import Span
from culpable._model import Json
from culpable._model.values.parsing import as_dict, as_list
from culpable._model.values.paths import scalars_in

_MOST_PARALLEL = 256  # A step is put after no more than this many parallel ones.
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
        """Link each round of a graph to the one before. `final` is the graph's last state."""
        writers: dict[str, Span] = {}
        for previous, spans in itertools.pairwise([[], *rounds]):
            self._link_round(spans, previous, writers)
            writers |= {key: span for span in spans if span.is_node for key in _changes_of(span)}
        for spans, following in itertools.pairwise([*rounds, []]):
            states = [as_dict(span.input) for span in following[:1]] + [as_dict(final)]
            for span in spans:
                self.appends[span] = tuple(_appended(span, states))

    def _link_round(
        self, spans: list[Span], previous: list[Span], writers: dict[str, Span]
    ) -> None:
        """Link one round's nodes and routers. `writers` has the last node to write each key."""
        routed = {span.node for span in previous}
        ends = [span for span in previous if span not in routed and span.ending == "returned"]
        ends = ends[-max(_MOST_LINKS // len(spans), 1) :]
        attempts: dict[str, Span] = {}
        for span in spans:
            if span.node and span.node.is_node:  # A router.
                self._link(span, [span.node])
            elif span.node:  # The router of the entry.
                self._link(span, [])
            else:
                self._link(span, _leading_to(span, ends))
                self._link_quoted(span, writers)
                task = f"{span.name} {span.metadata.get('langgraph_path')}"
                if task in attempts and attempts[task].error:
                    self.after[span] = [attempts[task]]
                attempts[task] = span

    def _link(self, span: Span, sources: list[Span]) -> None:
        edges = []
        for source in sources:
            writer = source.node or source
            if source.node and span.was_sent:  # Its input is what the router made for it.
                edges.append(SpanEdge(source, tuple(as_dict(span.input)), True))
            elif writer.is_node:
                keys = _received(_changes_of(writer), span.input)
                edges.append(SpanEdge(writer, keys, bool(keys)))
        self.after[span], self.into[span] = sources, list(dict.fromkeys(edges))

    def _link_quoted(self, node: Span, writers: dict[str, Span]) -> None:
        """Link a node to the writers of older keys that it quotes. It is given them all."""
        linked = {handoff.source for handoff in self.into[node]}
        older = {key: writers[key] for key in as_dict(node.input) if key in writers}
        older = {key: writer for key, writer in older.items() if writer not in linked}
        if not older:
            return
        passed_on = [call.input for call in node.children if call.kind in ("model", "tool")]
        used = "\n".join(_texts([_changes_of(node), *passed_on]))
        quoted: dict[Span, list[str]] = {}
        for key, writer in older.items():
            texts = (text for text in _texts(writer.output[key]) if len(text) > _SHORTEST_QUOTE)
            if any(text in used for text in itertools.islice(texts, 20)):
                quoted.setdefault(writer, []).append(key)
        self.into[node] += [SpanEdge(writer, tuple(keys), True) for writer, keys in quoted.items()]

    def _follow_clock(self, spans: list[Span]) -> None:
        """Put each span after those that had ended when it began."""
        running: list[tuple[float, int, Span]] = []
        latest: dict[Span, None] = {}  # Those that have ended, and that no other has followed.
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
            self.after.setdefault(span, list(latest)[-_MOST_PARALLEL:])
            senders = [sender for sender in self.after[span] if span.name in sender.goto]
            if senders and span not in self.into:  # A handoff passes the conversation on.
                self.into[span] = [SpanEdge(sender, (), True) for sender in senders]
            if span.kind == "model":
                model, unanswered = span, [call.get("name") for call in tool_calls_of(span)]
                self._link_model(span)
            heapq.heappush(running, (span.end or span.moment, place, span))

    def _link_model(self, model: Span) -> None:
        """Link a model call to the calls before it. One is observed if the prompt quotes it."""
        heard = [message.get("content") for message in messages_to(model)]
        if heard and all(source.kind in ("tool", "model") for source in self.after[model]):
            self.into[model] = [
                SpanEdge(source, (), any(_quotes(text, source.output) for text in heard))
                for source in self.after[model]
            ]


def _quotes(message: Json, value: Json) -> bool:
    if value is None or value == "":
        return False
    is_quoted = isinstance(value, str) and len(value) > _SHORTEST_QUOTE and value in str(message)
    return bool(message == value or message == str(value) or is_quoted)


def _leading_to(node: Span, ends: list[Span]) -> list[Span]:
    """The steps of the round before that led to a node. A trace seldom says which they are."""
    joined = set()
    for trigger in as_list(node.metadata.get("langgraph_triggers")):  # Such as `join:a+b:c`.
        joined.update(str(trigger).removeprefix("join:").split(":")[0].split("+"))
    named = [span for span in ends if node.name in span.goto or (span.node or span).name in joined]
    return named or [span for span in ends if not span.goto] or ends


def _changes_of(node: Span) -> dict[str, Json]:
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
    return (leaf for _, leaf in scalars_in(value) if isinstance(leaf, str) and len(leaf) > 3)


def _appended(node: Span, states: list[dict[str, Json]]) -> Iterator[str]:
    """The keys that a reducer merged, as the next state does not hold just what was written."""
    if not isinstance(node.output, dict):
        return
    for key, value in node.output.items():
        state = next((state for state in states if key in state), None)
        if state is not None and state[key] != value:
            yield key
