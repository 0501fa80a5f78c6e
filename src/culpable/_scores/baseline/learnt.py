"""The rules that a scorecard's good runs support, for each agent and for the run as a whole."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from culpable._model import Json, Step
from culpable._model.run import label_of
from culpable._scores.baseline.habits.counts import (
    ARGUMENT,
    CONSTANT,
    PAIRED,
    SIGNS,
    SOURCE,
    Habit,
    Habits,
    Pair,
    RunCount,
)
from culpable._scores.baseline.habits.relations import ANYWHERE, UNCHANGED, WITHIN, Source
from culpable._scores.baseline.norms import Norm, norm_of
from culpable._scores.baseline.rules import FEWEST_RUNS, Rule, RuleBook, tolerance
from culpable._scores.counts import Key, Table
from culpable._scores.shapes import ValueShape
from culpable._scores.tally import INPUT, Tally

T = TypeVar("T")

_OFTEN = 0.05
"""A sign is usual for an agent that shows it in this share of its good runs."""
_RUNS_A_LABEL = 4
_AGREEING = 0.8


class UsualResult(NamedTuple):
    """The result that goes with one label."""

    result: Json
    runs: int
    runs_with_the_label: int


class Lookup(NamedTuple):
    """A rule that says which result goes with each label in one field."""

    rule: Rule
    path: str
    """The field that holds the label."""
    results: dict[Json, UsualResult]
    seen: frozenset[Pair]
    """Every pair that a good run had, the exceptions too."""


@dataclass(slots=True)
class AgentRules:
    """The rules for one agent's work, and for its place in a run."""

    usual_signs: set[str] = field(default_factory=set)
    order: dict[str, dict[str, Rule]] = field(default_factory=dict)
    """By the question (`BEFORE`, `AFTER`, `INSIDE` or `ONCE`), and then by the other agent."""
    sources: dict[str, dict[Source, Rule]] = field(default_factory=dict)
    """For each field of the output, where in the input it comes from."""
    arguments: dict[str, dict[Source, Rule]] = field(default_factory=dict)
    """For each argument of a tool, where in the results of earlier tools it comes from."""
    lookups: dict[tuple[str, str], list[Lookup]] = field(default_factory=lambda: defaultdict(list))
    """By the question and the field of the output."""
    reads: set[str] = field(default_factory=set)
    """The keys of the input that these rules speak of."""

    def learn(self, key: Key, habit: Habit, book: RuleBook) -> None:
        """Add the rules that one habit supports. `key` is the question and its fields."""
        if habit.runs.count < FEWEST_RUNS or not habit.ways:
            return
        match key:
            case (question,) if question == SIGNS:
                self.usual_signs = _usual_signs(habit)
            case (question,):
                self.order[question] = dict(sorted(_always_taken(question, habit, book).items()))
            case (question, path) if question in (SOURCE, ARGUMENT):
                self._learn_sources(question, path, _always_taken(question, habit, book))
            case (question, path, *label_path) if question in PAIRED:
                lookup = _lookup(question, "".join(label_path), habit, book)
                if lookup:
                    self.lookups[question, path].append(lookup)
                    self.reads.add(lookup.path.partition(".")[0])

    def _learn_sources(self, question: str, path: str, found: dict[Source, Rule]) -> None:
        if not found:
            return
        sources = _narrowest(found)
        if question == ARGUMENT:
            self.arguments[path] = sources
        else:
            self.sources[path] = sources
            self.reads.update(at.partition(".")[0] for source in sources for at in source.paths)


def _usual_signs(habit: Habit) -> set[str]:
    runs = habit.runs.count
    often = max(tolerance(runs) + 1, _OFTEN * runs)
    return {str(sign) for sign, seen in (habit.ways or {}).items() if seen.count >= often}


def _always_taken(family: str, habit: Habit, book: RuleBook) -> dict[Any, Rule]:
    """Return a rule for each way that nearly all the runs took."""
    runs, rules = habit.runs, {}
    for way, seen in (habit.ways or {}).items():
        others = RunCount(runs.count - seen.count, runs.checksum - seen.checksum)
        rule = book.supported(family, runs.count, [others])
        if rule:
            rules[way] = rule
    return rules


def _narrowest(sources: dict[Source, Rule]) -> dict[Source, Rule]:
    """Return the sources without those that another implies, the exact ones first."""
    kept = {}
    for source in sorted(sources, key=lambda each: (each.how != UNCHANGED, str(each))):
        is_implied = source.how == WITHIN and Source(UNCHANGED, source.paths) in sources
        if source != ANYWHERE and not is_implied:
            kept[source] = sources[source]
    return kept or sources


def _lookup(question: str, path: str, habit: Habit, book: RuleBook) -> Lookup | None:
    """Return the rule that each label in the field `path` has one result, if the runs show it."""
    pairs = {way: seen for way, seen in (habit.ways or {}).items() if isinstance(way, Pair)}
    commonest: dict[Json, Pair] = {}
    totals: Counter[Json] = Counter()
    exceptions = []
    for pair in sorted(pairs, key=lambda each: (-pairs[each].count, repr(each))):
        totals[pair.label] += pairs[pair].count
        if pair.label in commonest:
            exceptions.append(pairs[pair])
        else:
            commonest[pair.label] = pair
    results = {
        label: UsualResult(pair.result, pairs[pair].count, totals[label])
        for label, pair in commonest.items()
        if pairs[pair].count >= max(_RUNS_A_LABEL, _AGREEING * totals[label])
    }
    # If every label has the same result, the labels have nothing to do with it.
    fewest_results = 1 if question == CONSTANT else 2
    if len({usual.result for usual in results.values()}) < fewest_results:
        return None
    runs = min(habit.runs.count, sum(usual.runs_with_the_label for usual in results.values()))
    rule = book.supported(question, runs, exceptions, options=len(results))
    if rule is None:
        return None
    if question == CONSTANT:
        rule.warns = False  # Prices and limits change, so this counts only once a run is bad.
    return Lookup(rule, path, results, frozenset(pairs))


class BaselineRules:
    """The norms of the run's input and of each agent's values, and each agent's rules."""

    def __init__(self, tally: Tally, sample: Habits) -> None:
        tally = tally.renamed(tally.aliases.rows)
        book = RuleBook()
        kinds = {key[0]: node.kind.text for key, node in tally.nodes.rows.items()}
        self.runs = tally.good.runs.count
        self.agents = {key[0] for key in tally.good.agents.rows}

        self.run_input: Norm | None = None
        self.outputs: dict[str, Norm] = {}
        for key, shape in tally.good.shapes.rows.items():
            if key == (INPUT, INPUT):
                self.run_input = norm_of(shape, book)
            elif key[1:] == (INPUT,) and kinds.get(key[0]) != "model":
                self.outputs[key[0]] = norm_of(shape, book)
        self.inputs = _norms_by_agent(sample.inputs, book)
        self.changes = _norms_by_agent(sample.changes, book)
        self.by_agent: dict[str, AgentRules] = {}
        for key, habit in sorted(sample.habits.rows.items()):
            self.by_agent.setdefault(key[0], AgentRules()).learn(key[1:], habit, book)
        book.calibrate(self.runs)

        self.usual_orders: set[Hashable] = set()
        """A cache: some structures of runs in which the steps were found to be in order."""
        # Plumbing has no habit but its signs. Without a sample, we cannot tell it from an agent.
        own = {key[0] for key in sample.habits.rows if key[1:] != (SIGNS,)}
        if not sample.runs:
            own = self.agents
        self.own_agents = sorted(
            (name for name in own if kinds.get(name) in ("agent", "tool")),
            key=tally.pipeline_order().__getitem__,
        )
        """The agents and tools in the order of the pipeline, without a framework's plumbing."""

    def of_input(self, step: Step) -> Norm | None:
        return _under_its_name(self.inputs, step)

    def of_output(self, step: Step) -> Norm | None:
        return _under_its_name(self.outputs, step)

    def of_changes(self, step: Step) -> Norm | None:
        return _under_its_name(self.changes, step)

    def of_agent(self, step: Step) -> AgentRules | None:
        return _under_its_name(self.by_agent, step)


def _norms_by_agent(shapes: Table[ValueShape], book: RuleBook) -> dict[str, Norm]:
    return {key[0]: norm_of(shape, book) for key, shape in shapes.rows.items()}


def names_in_a_baseline(step: Step) -> tuple[str, ...]:
    """Return the names under which a baseline may know a step's agent, the most exact first."""
    bare = step.agent, *step.aliases
    if not step.owner:
        return bare
    return *(label_of(name, step.owner) for name in bare), *bare


def _under_its_name(known: Mapping[str, T], step: Step) -> T | None:
    if not step.owner and not step.aliases:
        return known.get(step.agent)
    for name in names_in_a_baseline(step):
        if name in known:
            return known[name]
    return None
