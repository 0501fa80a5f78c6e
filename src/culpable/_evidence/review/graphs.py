"""The graph of inherited mistakes and the graph of retries, which say where each harm began."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from culpable._evidence.review.mistakes import Mistake
from culpable._model import Run
from culpable._model.graph.episode import episode_of, producers_of
from culpable._model.graph.traverse import leading_to, path_from


class Origin(NamedTuple):
    """The mistake that a harm began with."""

    mistake: Mistake
    related: tuple[int, ...]
    """The path that it took to the result, or the steps of the loop."""


def origins_of(run: Run, mistakes: Sequence[Mistake]) -> list[Origin]:
    """Return where each harmful mistake began, earliest first and each step once."""
    by_step: dict[int, Mistake] = {}
    for mistake in sorted(mistakes, key=lambda each: not each.harm):
        by_step.setdefault(mistake.step, mistake)
    origins: dict[int, Origin] = {}
    for mistake in sorted(by_step.values(), key=lambda each: -each.entry):
        if not mistake.harm:
            continue
        line = _line_of_inheritance(mistake, by_step)
        first = replace(line[0], harm=True)
        if first.repeats:
            origin = _first_repeat(first, mistakes)
        else:
            steps = [each.step for each in line]
            origin = Origin(first, (*steps[:-1], *_path_to_the_result(run, steps[-1])))
        origins.setdefault(origin.mistake.step, origin)
    return sorted(origins.values(), key=lambda each: each.mistake.entry)


def _line_of_inheritance(mistake: Mistake, by_step: dict[int, Mistake]) -> list[Mistake]:
    """Return the mistakes that led to this one, and then itself. A link against time is dropped."""
    line = [mistake]
    while line[0].inherited_from in by_step:
        source = by_step[line[0].inherited_from]
        if source.entry >= line[0].entry:
            break
        line.insert(0, source)
    return line


def _first_repeat(loop: Mistake, mistakes: Sequence[Mistake]) -> Origin:
    """A loop is laid on its first repeat, since the attempt before could not have known."""
    steps = set(loop.repeats)
    for other in mistakes:
        if not steps.isdisjoint(other.repeats):
            steps.update(other.repeats)
    in_order = tuple(sorted(steps))
    return Origin(replace(loop, step=in_order[1]), in_order)


def _path_to_the_result(run: Run, step: int) -> list[int]:
    """Return the shortest way from a step to the result, without a framework's plumbing."""
    links = [(link.source, link.target) for link in episode_of(run).links]
    between_steps = sorted(link for link in links if min(link) >= 0)
    ways = leading_to(producers_of(run), between_steps)
    if step not in ways:
        return [step]
    return [each for each in path_from(step, ways) if each == step or not run.steps[each].plumbing]
