"""Which steps reached the result."""

from collections import defaultdict

from culpable._model import Run


def reaching(run: Run) -> set[int]:
    """Every step but those that provably had no part in the result."""
    if run.output_keys is None or run.ending in ("paused", "cancelled"):
        return set(range(len(run.steps)))
    feeds: dict[int, list[int]] = defaultdict(list)
    waiting = [*run.output_from, *_died_in(run)]
    writers, keys = set(run.output_from), set(run.output_keys)
    for edge in run.edges:
        feeds[edge.target].append(edge.source)
        if edge.source in writers and keys.intersection(edge.fields):  # A reviewer.
            waiting.append(edge.target)
    for step in run.steps:
        untraced = step.writes is None
        if step.goto or step.kind == "router" or step.effects or (untraced and step.parent is None):
            waiting.append(step.index)
        if step.parent is not None:
            feeds[step.index].append(step.parent)
            if untraced:
                feeds[step.parent].append(step.index)
    reached: set[int] = set()
    while waiting:
        index = waiting.pop()
        if index not in reached:
            reached.add(index)
            waiting += feeds[index]
    return reached


def _died_in(run: Run) -> list[int]:
    return [] if run.error_from is None else [run.error_from]
