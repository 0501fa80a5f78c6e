"""Which of a run's own steps came before, after and inside which."""

import functools
from collections import defaultdict
from collections.abc import Iterator

from culpable._model import Run, Step
from culpable._model.run import has_returned, is_tool, is_traced

_MOST_NAMES = 64
_RESULTS_IN_MIND = 3


def is_own(step: Step) -> bool:
    """Whether a step is the application's own, and no model call or plumbing."""
    return step.kind != "model" and not step.plumbing


def has_own_input(step: Step, run: Run) -> bool:
    """Whether a step's input was put together for it, unlike a state or a transcript."""
    return step.kind == "tool" or not (is_traced(step) or step.kind == "router" or run.transcript)


def route_from(step: Step) -> str:
    """Return the nodes that a step sent the run to, as one label."""
    return ", ".join(sorted(set(step.goto)))


class StepSequence:
    """A run's own steps, in the order in which they started."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.steps = [step for step in run.steps if is_own(step)]
        self.by_agent: dict[str, list[Step]] = {}
        for step in self.steps:
            self.by_agent.setdefault(step.label, []).append(step)
        self.has_few_names = len(self.by_agent) <= _MOST_NAMES

    def before(self, agent: str) -> set[str]:
        """Return the agents that started before this one first did."""
        first = self.by_agent[agent][0].index
        return {name for name, steps in self.by_agent.items() if steps[0].index < first}

    def after(self, agent: str) -> set[str]:
        """Return the agents that started after this one first did."""
        first = self.by_agent[agent][0].index
        later = {name for name, steps in self.by_agent.items() if steps[-1].index > first}
        return later - {agent}

    def calls(self) -> Iterator[tuple[Step, list[Step]]]:
        """Yield each call of a tool, with the last few other tools that had returned before it."""
        earlier: list[Step] = []
        for step in filter(is_tool, self.steps):
            others = [each for each in earlier if each.label != step.label]
            if others:
                yield step, others
            if has_returned(step):
                earlier = [*earlier, step][-_RESULTS_IN_MIND:]

    @functools.cached_property
    def inside(self) -> dict[str, set[str]]:
        """For each agent, those that ran within any of its steps."""
        within: dict[int | None, set[str]] = defaultdict(set)
        found: dict[str, set[str]] = defaultdict(set)
        for step in reversed(self.run.steps):
            within[step.parent] |= within[step.index]
            if is_own(step):
                within[step.parent].add(step.label)
                found[step.label] |= within[step.index]
        return found

    @functools.cached_property
    def next_to(self) -> dict[int, Step]:
        """For each step that exactly one step of ours followed, that step."""
        followers: dict[int, list[Step]] = defaultdict(list)
        for step in self.steps:
            for index in step.after:
                followers[index].append(step)
        return {index: steps[0] for index, steps in followers.items() if len(steps) == 1}
