"""The rules that a scorecard's good runs support, for each agent and for the run as a whole."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import TypeVar

from culpable._model import Step
from culpable._scores.baseline.lookups import PAIRED, Lookup, lookup_in
from culpable._scores.baseline.norms import Norm, norm_of
from culpable._scores.baseline.order import OrderRules, names_in_a_baseline
from culpable._scores.baseline.rules import FEWEST_RUNS, Habit, RuleBook, tolerance
from culpable._scores.baseline.sample import SIGNS, Habits
from culpable._scores.baseline.sources import ARGUMENT, SOURCE, SourceRules, usual_sources
from culpable._scores.counts import Key
from culpable._scores.tally import INPUT, Tally

T = TypeVar("T")

_OFTEN = 0.05
"""A sign is usual for an agent that shows it in this share of its good runs."""


@dataclass(slots=True)
class AgentRules:
    """The rules that the sample of good runs supports for one agent."""

    input: Norm | None = None
    changes: Norm | None = None
    """Of what it writes in place."""
    usual_signs: set[str] = field(default_factory=set)
    order: OrderRules = field(default_factory=dict)
    sources: SourceRules = field(default_factory=dict)
    arguments: SourceRules = field(default_factory=dict)
    """Of a tool: where in the results of earlier tools each argument comes from."""
    lookups: dict[tuple[str, str], list[Lookup]] = field(default_factory=dict)
    """By the question and the field of the output."""
    reads: set[str] = field(default_factory=set)
    """The keys of the input that these rules speak of."""

    def learn(self, key: Key, habit: Habit, book: RuleBook) -> None:
        """Add the rules that one habit supports. `key` is the question and its fields."""
        runs = habit.runs.count
        if runs < FEWEST_RUNS or not habit.ways:
            return
        paths_read: list[str] = []
        match key:
            case (question,) if question == SIGNS:
                often = max(tolerance(runs) + 1, _OFTEN * runs)
                self.usual_signs = {
                    sign for sign, seen in habit.ways.items() if seen.count >= often
                }
            case (question,):
                self.order[question] = dict(sorted(book.always_taken(question, habit).items()))
            case (question, path) if question in (SOURCE, ARGUMENT):
                sources = usual_sources(question, habit, book)
                if sources and question == ARGUMENT:
                    self.arguments[path] = sources
                elif sources:
                    self.sources[path] = sources
                    paths_read += (at for source in sources for at in source.paths)
            case (question, path, *label_path) if question in PAIRED:
                lookup = lookup_in(question, "".join(label_path), habit, book)
                if lookup:
                    self.lookups.setdefault((question, path), []).append(lookup)
                    paths_read.append(lookup.path)
        self.reads.update(path.partition(".")[0] for path in paths_read)


_NO_RULES = AgentRules()


class BaselineRules:
    """The norms of the run's input and of each agent's output, and each agent's other rules."""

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
        by_agent: dict[str, AgentRules] = defaultdict(AgentRules)
        for key, shape in sample.inputs.rows.items():
            by_agent[key[0]].input = norm_of(shape, book)
        for key, shape in sample.changes.rows.items():
            by_agent[key[0]].changes = norm_of(shape, book)
        for key, habit in sorted(sample.habits.rows.items()):
            by_agent[key[0]].learn(key[1:], habit, book)
        self.by_agent = dict(by_agent)
        book.calibrate(self.runs)

        # Plumbing has no habit but its signs. Without a sample, we cannot tell it from an agent.
        not_plumbing = {key[0] for key in sample.habits.rows if key[1:] != (SIGNS,)}
        if not sample.runs:
            not_plumbing = self.agents
        self.own_agents = sorted(
            (name for name in not_plumbing if kinds.get(name) in ("agent", "tool")),
            key=tally.pipeline_order().__getitem__,
        )
        """The agents and tools in the order of the pipeline, without a framework's plumbing."""

    def of_output(self, step: Step) -> Norm | None:
        return _under_its_name(self.outputs, step)

    def of_agent(self, step: Step) -> AgentRules:
        return _under_its_name(self.by_agent, step) or _NO_RULES


def _under_its_name(known: dict[str, T], step: Step) -> T | None:
    if not step.owner and not step.aliases:
        return known.get(step.agent)
    for name in names_in_a_baseline(step):
        if name in known:
            return known[name]
    return None
