"""Edges found by following text: what one step wrote turns up within another's input or prompt."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from culpable._model import Edge, Json, Run, Step, evolve
from culpable._model.graph.flow import ends_by_time
from culpable._model.graph.merge import as_siblings, joined
from culpable._model.run import EdgesLater, is_traced, received_by
from culpable._model.values.phrases import (
    Phrase,
    all_phrases,
    among,
    phrases_of,
    texts_in,
)

_MOST_SOURCES = 32
_WORTH_KEEPING = 200  # A longer text is searched once, however many steps receive it.


class _Text(NamedTuple):
    """A string or a number that a step wrote."""

    step: int
    key: str
    value: Json
    phrase_count: int


class _Found(NamedTuple):
    """The steps' phrases in a text that was received, and the texts that those come from."""

    phrases: set[Phrase]
    sources: list[_Text]


def with_text_to_follow(run: Run) -> Run:
    """`run`, whose edges will gain those that only text shows when they are first read."""
    return evolve(run, edges=EdgesLater(run.edges, with_text_edges))


def with_text_edges(run: Run, edges: Sequence[Edge]) -> tuple[Edge, ...]:
    """`edges`, and those that only text shows. Each text is read once, so this is linear."""
    steps = run.steps
    targets = _may_gain_edges(steps)
    if not targets or not _has_made_text(run):
        return tuple(edges)
    known = {(edge.source, edge.target) for edge in edges if edge.observed}
    index, ending = _Index(run.input), _endings(steps)
    found: list[Edge] = []
    for step in steps:
        for ended in reversed(ending.get(step.index, ())):
            index.add(ended)
        if _is_part_of_a_graph(step, steps):
            continue
        fields: dict[tuple[int, int], dict[str, None]] = defaultdict(dict)
        for text, is_whole in index.sources_of(step):
            pair = as_siblings(text.step, step.index, steps)
            if pair and pair[1] in targets and not (is_whole and pair in known):
                fields[pair].update(dict.fromkeys(filter(None, [text.key])))
        for source, target in sorted(fields)[-_MOST_SOURCES:]:
            found.append(Edge(source=source, target=target, fields=tuple(fields[source, target])))
    return tuple(joined(edges, found))


def _is_part_of_a_graph(step: Step, steps: Sequence[Step]) -> bool:
    """Whether a step is a graph's node or its router. The graph has told us what those read."""
    if step.kind == "router" and step.after:
        return all(is_traced(steps[before]) for before in step.after)
    return is_traced(step)


def _may_gain_edges(steps: Sequence[Step]) -> set[int]:
    """The steps that text may lead to: those with an earlier sibling, outside a graph."""
    if all(step.kind == "router" or is_traced(step) for step in steps):
        return set()
    targets = set()
    parents_met = set()
    for step in steps:
        if step.parent in parents_met and not _is_part_of_a_graph(step, steps):
            targets.add(step.index)
        parents_met.add(step.parent)
    return targets


def _has_made_text(run: Run) -> bool:
    """Whether code put any text together. If steps only pass values on, there is none to follow."""
    whole: set[Json] = set()
    unread = [run.input]  # These are read only once a step gets more than an earlier value.
    last_output = run.input
    for step in run.steps:
        if step.parent is not None or step.state:
            return True
        if step.input not in (last_output, run.input):
            whole.update(leaf for value in unread for _, leaf in texts_in(value))
            unread.clear()
            if any(type(leaf) is str and leaf not in whole for _, leaf in texts_in(step.input)):
                return True
        unread.append([step.output, step.changed])
        last_output = step.output
    return False


def _endings(steps: Sequence[Step]) -> dict[int, list[Step]]:
    """For each step, those that ended after the one before it started, and before it did."""
    ends, exact_ends = ends_by_time(steps), ends_by_time(steps, slack=0)
    for step in steps:
        # The slack would put quick calls that ran at once in a row.
        end = ends[step.index]
        while end < exact_ends[step.index] and _are_parallel_calls(step, steps[end]):
            end += 1
        ends[step.index] = end
    for step in reversed(steps):
        if step.parent is not None:
            ends[step.parent] = max(ends[step.parent], ends[step.index])
    ending = defaultdict(list)
    for step in steps:
        ending[ends[step.index]].append(step)
    return ending


def _are_parallel_calls(one: Step, other: Step) -> bool:
    """Whether two steps are tool calls that control came to from the same step."""
    return one.kind == other.kind == "tool" and bool(one.after) and one.after == other.after


class _Index:
    """The phrases that steps have written so far, apart from those of the run's input."""

    def __init__(self, run_input: Json) -> None:
        self._given = all_phrases(run_input)
        self._last: dict[Phrase, _Text] = {}
        """The last text to have each phrase."""
        self._author: dict[Phrase, _Text] = {}
        """Who last wrote each phrase without having received it."""
        self._searched: dict[str, _Found] = {}
        self._received: dict[int, list[set[Phrase]]] = defaultdict(list)
        self._long: set[str] = set()

    def add(self, step: Step) -> None:
        """Add what a step that has ended wrote."""
        received = self._received.pop(step.index, [])
        if step.kind == "router":
            return
        for key, value in texts_in([step.output, step.changed] if step.changed else step.output):
            if isinstance(value, str) and len(value) > _WORTH_KEEPING:
                if value in self._long:
                    continue  # It was only handed on.
                self._long.add(value)
            phrases = phrases_of(value, key) - self._given
            text = _Text(step.index, key, value, len(phrases))
            self._last.update(dict.fromkeys(phrases, text))
            for each in received:
                phrases = phrases - each
            self._author.update(dict.fromkeys(phrases, text))

    def sources_of(self, step: Step) -> Iterator[tuple[_Text, bool]]:
        """Each text that shows in what a step received, and whether that is the very same value."""
        if not self._last:
            return
        for _, value in texts_in(received_by(step)):
            if not isinstance(value, str):
                continue
            found = self._searched.get(value) or self._search(value)
            if len(value) > _WORTH_KEEPING:
                self._searched[value] = found
            if found.phrases:
                self._received[step.index].append(found.phrases)
            for text in found.sources:
                yield text, text.value == value

    def _search(self, value: str) -> _Found:
        """A text that is there whole is its last writer's. A part of one is its author's."""
        phrases = among(self._last, value)
        if not phrases:
            return _Found(phrases, [])
        counts = Counter(map(self._last.__getitem__, phrases))
        whole = {text for text, count in counts.items() if count == text.phrase_count}
        authors = {self._author[each] for each in phrases if self._last[each] not in whole}
        return _Found(phrases, sorted(whole | authors, key=lambda text: text[:2]))
