"""All the rules that a scorecard's good runs support, by agent."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

from culpable._baseline.conduct import Conduct
from culpable._baseline.norms import Norm, norm_of
from culpable._baseline.rules import Rules
from culpable._baseline.screen import screen_of
from culpable._baseline.values import Oddity, oddities_in
from culpable._model import Json, Step
from culpable._model.run import label_of
from culpable._scores.figures import places_in_pipeline
from culpable._scores.observe import SIGNS
from culpable._scores.run_summary import INPUT
from culpable._scores.tally import GOOD, Tally

T = TypeVar("T")


class Portrait:
    """The norms of each agent's input and output, and its conduct."""

    def __init__(self, tally: Tally) -> None:
        tally = tally.renamed(tally.aliases.rows)
        good = sum(s.count for k, s in tally.statuses.rows.items() if k[0] in GOOD)
        # The first release did not count the good runs apart. Its shapes are of all the runs.
        is_old = good > 0 and not (
            tally.good.runs.count or any(s.sizes for s in tally.shapes.rows.values())
        )
        self.runs = good if is_old else tally.good.runs.count
        self.kinds = {key[0]: node.kind.text for key, node in tally.nodes.rows.items()}
        self.agents = {key[0] for key in (tally.nodes if is_old else tally.good.agents).rows}
        self.run_input: Norm | None = None
        self.outputs: dict[str, Norm] = {}
        self.conducts: dict[str, Conduct] = {}
        rules, sample = Rules(), tally.sample.whole()
        for key, shape in (tally.shapes if is_old else tally.good.shapes).rows.items():
            if key == (INPUT, INPUT):
                self.run_input = norm_of(shape, rules)
            elif key[1:] == (INPUT,) and self.kinds.get(key[0]) != "model":
                self.outputs[key[0]] = norm_of(shape, rules)
        self.inputs, self.changes = (
            {key[0]: norm_of(shape, rules) for key, shape in table.rows.items()}
            for table in (sample.inputs, sample.changes)
        )
        for key, habit in sorted(sample.habits.rows.items()):
            self.conducts.setdefault(key[0], Conduct()).learn(key[1:], habit, rules)
        rules.calibrate(self.runs)
        self._screens = {
            id(norm): screen_of(norm)
            for norms in ({"": self.run_input}, self.inputs, self.outputs, self.changes)
            for norm in norms.values()
            if norm
        }
        self.usual_orders: set[Hashable] = set()
        """Some structures of runs in which the order of the steps was found to be normal."""
        places = places_in_pipeline(tally)
        own = (
            self.agents if is_old else {key[0] for key in sample.habits.rows if key[1:] != (SIGNS,)}
        )
        self.own_agents = sorted(
            (name for name in own if self.kinds.get(name) in ("agent", "tool")),
            key=places.__getitem__,
        )
        """The agents and tools in the order of the pipeline, without a framework's plumbing."""

    def oddities(self, value: Json, norm: Norm | None, bad: bool) -> Iterable[Oddity]:
        """Those that count, in a bad run or in another, against one of this portrait's norms."""
        if norm is None or self._screens[id(norm)](value):
            return ()
        return (each for each in oddities_in(value, norm) if each.rule.speaks(bad, each.is_unseen))

    def input_of(self, step: Step) -> Norm | None:
        return _under_its_name(self.inputs, step)

    def output_of(self, step: Step) -> Norm | None:
        return _under_its_name(self.outputs, step)

    def changes_of(self, step: Step) -> Norm | None:
        return _under_its_name(self.changes, step)

    def conduct_of(self, step: Step) -> Conduct | None:
        return _under_its_name(self.conducts, step)


def names_in_a_baseline(step: Step) -> tuple[str, ...]:
    """Its label, its old ones, and for a method the bare names that the first release counted."""
    bare = step.agent, *step.aliases
    return (*(label_of(name, step.owner) for name in bare), *bare) if step.owner else bare


def _under_its_name(known: Mapping[str, T], step: Step) -> T | None:
    if not (step.owner or step.aliases):
        return known.get(step.agent)
    return next(filter(None, map(known.get, names_in_a_baseline(step))), None)
