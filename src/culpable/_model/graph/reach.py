"""Which steps had a part in a run's result.

A step that is not `reaching` provably had none, and is cleared. A step that only lacks a path in
`ResultPaths` was not seen to have one, which makes it a less likely cause but does not clear it.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from culpable._model import Edge, Json, Run, Step
from culpable._model.graph.order import ancestors
from culpable._model.graph.traverse import leading_to
from culpable._model.run import is_traced, result_of, written_by
from culpable._model.values.blank import is_blank
from culpable._model.values.changes import keys_in
from culpable._model.values.paths import same
from culpable._model.values.phrases import Phrase, all_phrases, shows_in, texts_in, words_of

_NEXT_STEPS = 16


def reaching(run: Run) -> set[int]:
    """Return every step but those that provably had no part in the result."""
    return _leading_to_result(run, ((edge.source, edge.target) for edge in run.edges))


def _seen_to_reach(run: Run) -> set[int]:
    """Return the steps that control or a known read leads from, on the way to the result.

    A node that takes the whole state may have read any key. That keeps the key's writer among the
    `reaching` steps, but shows nothing, so a writer in a side branch is not among these.
    """
    return _leading_to_result(run, _known_links(run))


def _leading_to_result(run: Run, links: Iterable[tuple[int, int]]) -> set[int]:
    if run.output_keys is None or run.ending in ("paused", "cancelled"):
        return set(range(len(run.steps)))
    links = list(links)
    for step in run.steps:
        if step.parent is not None:
            links.append((step.parent, step.index))
            if not is_traced(step):
                links.append((step.index, step.parent))
    return set(leading_to(_mattering(run, set(run.output_keys)), links))


def _known_links(run: Run) -> Iterator[tuple[int, int]]:
    # A subgraph reads whatever its nodes read, and those have edges of their own.
    handed_down = {(edge.source, run.steps[edge.target].parent) for edge in run.edges}
    for edge in run.edges:
        takes_the_whole_state = run.steps[edge.target].reads is None
        shows_nothing = takes_the_whole_state or (edge.source, edge.target) in handed_down
        if not (is_traced(run.steps[edge.source]) and shows_nothing):
            yield edge.source, edge.target
    for step in run.steps:
        for before in step.after:
            yield before, step.index
        if step.parent is not None and step.writes:
            # A subgraph hands on what its nodes wrote.
            handed_on = run.steps[step.parent].writes
            if handed_on is None or not set(step.writes).isdisjoint(handed_on):
                yield step.index, step.parent


def _mattering(run: Run, output_keys: set[str]) -> Iterator[int]:
    """The steps that wrote or reviewed the result, ended or steered the run, or may have acted."""
    writers = set(run.output_from)
    yield from writers
    if run.error_from is not None:
        yield run.error_from
    for edge in run.edges:
        if edge.source in writers and output_keys.intersection(edge.fields):
            yield edge.target
    for step in run.steps:
        is_unseen = step.parent is None and not is_traced(step)
        if step.goto or step.kind == "router" or step.effects or is_unseen:
            yield step.index


class ResultPaths:
    """Tells whether a step's work flows to the result of its run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._children: dict[int | None, list[Step]] = defaultdict(list)
        for step in run.steps:
            self._children[step.parent].append(step)
        self._into: dict[int, list[Edge]] = defaultdict(list)
        for edge in run.edges:
            self._into[edge.target].append(edge)
        self._on_path = functools.cache(self._on_path_within)

    @functools.cached_property
    def _seen_to_reach(self) -> set[int]:
        return _seen_to_reach(self._run)

    def has_path(self, index: int) -> bool:
        """Whether a step's work is seen to flow to the result, or could have done so unseen."""
        if self._run.transcript:
            return True
        for step in (self._run.steps[index], *ancestors(self._run, index)):
            if step.effects:
                return True
            if is_traced(step):
                return step.index in self._seen_to_reach
            if step.index not in self._on_path(step.parent):
                return False
        return True

    def _on_path_within(self, parent: int | None) -> set[int]:
        """The steps whose work flows to what their caller gave."""
        run, steps = self._run, self._children[parent]
        caller = run if parent is None else run.steps[parent]
        result = written_by(caller) if isinstance(caller, Step) else result_of(run)
        in_result, in_request = all_phrases(result), all_phrases(caller.input)
        raiser = caller.error_from
        ends = set()
        for step in steps:
            is_returned = result and step.output == result
            ended_it = raiser is not None and raiser in (step.index, step.error_from)
            if is_returned or ended_it or shows_in(written_by(step), in_result, in_request):
                ends.add(step.index)
        if parent is None:
            ends.update(run.output_from)
        if not ends:
            return {step.index for step in steps}
        for at, step in enumerate(steps):
            if step.effects or _steers(step, steps[at + 1 : at + 2]):
                ends.add(step.index)
        edges = [edge for step in steps for edge in self._into[step.index] if edge.observed]
        links = [(edge.source, edge.target) for edge in edges]
        links += self._unseen_links(steps, caller.input, in_request)
        return set(leading_to(ends, links))

    def _unseen_links(
        self, steps: list[Step], request: Json, in_request: set[Phrase]
    ) -> Iterator[tuple[int, int]]:
        """Where a step's work leaves no trace: it is empty, or code made something else of it."""
        known_numbers = _numbers_in(request)
        # A phrase shows that a step quotes the request only if it is this long.
        lengths = [len(words_of(leaf)) for _, leaf in texts_in(request)]
        shortest = min([3, *filter(None, lengths)])
        shares_state = any(step.changed for step in steps)
        for at, step in enumerate(steps):
            has_a_source = (
                any(edge.observed for edge in self._into[step.index])
                or step.input == request
                or any(len(phrase) >= shortest for phrase in in_request & all_phrases(step.input))
            )
            is_made_by_code = not has_a_source or not _numbers_in(step.input) <= known_numbers
            for source in step.after:
                before = self._run.steps[source]
                has_new_input = step.input not in (before.input, request)
                if has_new_input and (is_made_by_code or wrote_nothing(before)):
                    yield source, step.index
            if wrote_nothing(step):
                # What it did not write to shared state is missing for all who come after it.
                left_a_hole = shares_state and (step.state or isinstance(step.input, dict))
                for later in steps[at + 1 : at + 1 + _NEXT_STEPS]:
                    if left_a_hole or (step.ending == "returned" and _got_blank(later, step)):
                        yield step.index, later.index
            known_numbers |= _numbers_in(written_by(step))


def _steers(step: Step, following: list[Step]) -> bool:
    """Whether it is a router, gave a flag, or gave the name of the step that ran next."""
    if step.goto or "router" in (step.kind, step.role) or isinstance(step.output, bool):
        return True
    choices = [leaf for _, leaf in texts_in(step.output) if isinstance(leaf, str)][:8]
    names = [each.label.lower() for each in following]
    return any(len(choice) > 2 and choice.lower() in name for choice in choices for name in names)


def _numbers_in(value: Json) -> set[Json]:
    return {leaf for _, leaf in texts_in(value) if not isinstance(leaf, str)}


def wrote_nothing(step: Step) -> bool:
    """Whether a step wrote nothing that could be followed."""
    return all(is_blank(leaf) for _, leaf in texts_in(written_by(step)))


def _got_blank(later: Step, empty: Step) -> bool:
    """Whether a later step was given what an empty-handed one gave."""
    parts = [later.input, *(item for _, item in keys_in({"": later.input}))]
    is_given = empty.output is not None or later.input != empty.input
    return is_given and any(same(part, empty.output) for part in parts)
