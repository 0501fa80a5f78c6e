"""Which steps reached the result."""

from collections.abc import Iterable, Iterator

from culpable._model import Run
from culpable._model.graph.traverse import leading_to
from culpable._model.run import is_traced


def reaching(run: Run) -> set[int]:
    """Return every step but those that provably had no part in the result."""
    return _leading_to_result(run, ((edge.source, edge.target) for edge in run.edges))


def seen_to_reach(run: Run) -> set[int]:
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
