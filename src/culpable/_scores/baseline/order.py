"""Rules on which agents run before, after and inside which, and who chooses to call a step."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from culpable._model import Json, Run, Step
from culpable._model.graph.order import ancestors
from culpable._model.graph.traverse import reached_from
from culpable._model.run import has_returned, is_tool, is_traced, label_of, speaker_of
from culpable._model.values.messages import calls_in
from culpable._model.values.paths import places_in
from culpable._scores.baseline.rules import RelationDeviation, Rule

BEFORE, AFTER, INSIDE = "before", "after", "inside"
"""Which agents ran before it, after it and inside it?"""
ONCE = "once"
"""Did it return just once? The only way is `ONCE` itself."""

_MOST_NAMES = 64
_RESULTS_IN_MIND = 3
_REASONS = {
    BEFORE: "{agent} ran with no {other} before it; {evidence} {other} came first",
    INSIDE: "{agent} never called {other}; {evidence} it did",
    AFTER: "the run ended without {other}; {evidence} it followed {agent}",
    ONCE: "{agent} ran {times} times; {evidence} it ran once",
}

OrderRules: TypeAlias = dict[str, dict[str, Rule]]
"""One agent's rules, by the question and then by the other agent."""


class CallDeviation(NamedTuple):
    """A deviation in when a step was called, or with what."""

    deviation: RelationDeviation
    step: Step
    """Where it shows."""
    chooser: Step
    """The step that answers for it."""


def _is_own(step: Step) -> bool:
    """Whether a step is the application's own, and no model call or plumbing."""
    return step.kind != "model" and not step.plumbing


def has_own_input(step: Step, run: Run) -> bool:
    """Whether a step's input was put together for it, unlike a state or a transcript."""
    return step.kind == "tool" or not (is_traced(step) or step.kind == "router" or run.transcript)


def names_in_a_baseline(step: Step) -> tuple[str, ...]:
    """Return the names under which a baseline may know a step's agent, the most exact first."""
    bare = step.agent, *step.aliases
    if not step.owner:
        return bare
    return *(label_of(name, step.owner) for name in bare), *bare


class StepSequence:
    """A run's own steps, in the order in which they started."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.steps = list(filter(_is_own, run.steps))
        self.by_agent: dict[str, list[Step]] = {}
        for step in self.steps:
            self.by_agent.setdefault(step.label, []).append(step)

    @functools.cached_property
    def names(self) -> set[str]:
        """Every name under which a baseline may know one of the agents."""
        return {name for step in self.steps for name in names_in_a_baseline(step)}

    @functools.cached_property
    def tools_before(self) -> dict[int, list[Step]]:
        """For each call of a tool, the last few other tools that had returned, if there are any."""
        found = {}
        earlier: list[Step] = []
        for step in filter(is_tool, self.steps):
            others = [each for each in earlier if each.label != step.label]
            if others:
                found[step.index] = others
            if has_returned(step):
                earlier = [*earlier, step][-_RESULTS_IN_MIND:]
        return found

    @functools.cached_property
    def next_to(self) -> dict[int, Step]:
        """For each step that exactly one step of ours followed, that step."""
        followers: dict[int, list[Step]] = defaultdict(list)
        for step in self.steps:
            for index in step.after:
                followers[index].append(step)
        return {index: steps[0] for index, steps in followers.items() if len(steps) == 1}

    def ways(self) -> Iterator[tuple[str, str, set[str]]]:
        """Yield each agent and each question on order, with the answer in this run."""
        if len(self.by_agent) > _MOST_NAMES:
            return
        inside = self._inside()
        for agent, steps in self.by_agent.items():
            first, others = steps[0].index, self.by_agent.items()
            yield agent, BEFORE, {name for name, theirs in others if theirs[0].index < first}
            returned = sum(map(has_returned, steps))
            if returned:
                after = {name for name, theirs in others if theirs[-1].index > first}
                yield agent, AFTER, after - {agent}
                yield agent, INSIDE, inside[agent]
                yield agent, ONCE, {ONCE} if returned == 1 else set()

    def _inside(self) -> dict[str, set[str]]:
        """Return for each agent those that ran within any of its steps."""
        within: dict[int | None, set[str]] = defaultdict(set)
        found: dict[str, set[str]] = defaultdict(set)
        for step in reversed(self.run.steps):
            within[step.parent] |= within[step.index]
            if _is_own(step):
                within[step.parent].add(step.label)
                found[step.label] |= within[step.index]
        return found


def deviations_of_order(
    sequence: StepSequence, rules_by_step: dict[int, OrderRules]
) -> Iterator[CallDeviation]:
    """Yield a deviation for each agent that ran too early or too often, or was left out."""
    run = sequence.run
    started: set[str] = set()
    for agent, steps in sequence.by_agent.items():
        first, rules = steps[0], rules_by_step[steps[0].index]
        for other, rule in rules.get(BEFORE, {}).items():
            if other not in started and _is_too_early(sequence, first, other):
                yield CallDeviation(_broken(rule, agent, other), first, chooser_of(run, first))
        started.add(agent)
        returned = list(filter(has_returned, steps))
        if returned:
            yield from _left_out(sequence, returned[-1], rules)
        if len(returned) > 1 and ONCE in rules.get(ONCE, {}):
            deviation = _broken(rules[ONCE][ONCE], agent, times=len(returned))
            yield CallDeviation(deviation, returned[1], chooser_of(run, returned[1]))


def _left_out(sequence: StepSequence, step: Step, rules: OrderRules) -> Iterator[CallDeviation]:
    """Yield a deviation for each agent that usually runs inside or after a step, and never ran."""
    for other, rule in rules.get(INSIDE, {}).items():
        if other not in sequence.names:
            yield CallDeviation(_broken(rule, step.label, other), step, step)
    last = sequence.steps[-1]
    if not last.goto or sequence.run.ending != "returned":
        return  # Nobody is seen to have chosen to end the run.
    for other, rule in rules.get(AFTER, {}).items():
        if other not in sequence.names:
            yield CallDeviation(_broken(rule, step.label, other), last, last)


def _broken(rule: Rule, agent: str, other: str = "", times: int = 1) -> RelationDeviation:
    wording = _REASONS[rule.family]
    reason = wording.format(agent=agent, other=other, times=times, evidence=rule.evidence)
    return RelationDeviation(rule, reason, is_unseen=not rule.broken)


def _is_too_early(sequence: StepSequence, step: Step, agent: str) -> bool:
    """Whether an agent never ran, or followed a step by more than the luck of parallel branches."""
    if agent not in sequence.by_agent:
        return agent not in sequence.names
    run, later = sequence.run, sequence.by_agent[agent][0]
    links = [(index, each.index) for each in run.steps for index in each.after]
    links += [(each.parent, each.index) for each in run.steps if each.parent is not None]
    around_both = {each.index for each in ancestors(run, later.index)}
    starts = [step.index]
    starts += (each.index for each in ancestors(run, step.index) if each.index not in around_both)
    return later.index in reached_from(starts, links)


def chooser_of(run: Run, step: Step, argument: Json = None) -> Step:
    """Return who had this step run: a model, a router or a speaker, its caller, or else itself.

    With an `argument`, a model answers for the call only if it asked for that value.
    """
    model = _model_that_asked_for(run, step, argument)
    if model is not None:
        return speaker_of(run, model)
    for index in step.after:
        previous = run.steps[index]
        if _is_own(previous) and (previous.goto or (run.transcript and step.kind == "tool")):
            return previous
    return next(filter(_is_own, ancestors(run, step.index)), step)


def _model_that_asked_for(run: Run, tool: Step, argument: Json) -> Step | None:
    """Return the latest model call that asked for this tool, unless its requests were all met."""
    if not is_tool(tool):
        return None
    already_run = 0
    for earlier in reversed(run.steps[: tool.index]):
        if is_tool(earlier) and earlier.agent == tool.agent:
            already_run += 1
        if earlier.kind != "model":
            continue
        calls = [call for call in calls_in(earlier.output) if call["name"] == tool.agent]
        if not calls:
            continue
        values = [place.value for call in calls for place in places_in(call["arguments"])]
        is_its_call = len(calls) > already_run and (argument is None or argument in values)
        return earlier if is_its_call else None
    return None
