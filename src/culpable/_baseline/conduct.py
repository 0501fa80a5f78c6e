"""What one agent normally does: the rules that its habits support."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from culpable._baseline.rules import FEWEST_RUNS, Rule, Rules, tolerance
from culpable._model import Json
from culpable._scores import observe
from culpable._scores.counts import Key
from culpable._scores.habits import Habit, RunCount
from culpable._scores.relations import ANYWHERE, UNCHANGED

_OFTEN = 0.05
_RUNS_A_LABEL = 4

Ways = dict[str, Rule]


class Lookup(NamedTuple):
    """The result that goes with each label in one field."""

    rule: Rule
    path: str
    results: dict[Json, tuple[Json, int, int]]
    """By label: the result, the runs that had it, and the runs with that label."""
    seen: frozenset[str]


@dataclass(slots=True)
class Conduct:
    """The rules for one agent's work, and for its place in a run."""

    usual_signs: set[str] = field(default_factory=set)
    order: dict[str, Ways] = field(default_factory=lambda: defaultdict(dict))
    """By the questions `BEFORE`, `AFTER`, `INSIDE` and `ONCE`."""
    sources: dict[str, Ways] = field(default_factory=dict)
    arguments: dict[str, Ways] = field(default_factory=dict)
    reads: set[str] = field(default_factory=set)
    """The keys of the input that these rules speak of."""
    mentions: dict[str, Ways] = field(default_factory=dict)
    lookups: dict[tuple[str, str], list[Lookup]] = field(default_factory=lambda: defaultdict(list))
    """By the question and the field of the output."""

    @property
    def has_relations(self) -> bool:
        return bool(self.sources or self.mentions or self.lookups)

    def learn(self, key: Key, habit: Habit, rules: Rules) -> None:
        """Adds what one habit supports. `key` is without the agent."""
        runs = habit.runs.count
        if runs < FEWEST_RUNS or not habit.ways:
            return
        match key:
            case (observe.SIGNS,):
                often = max(tolerance(runs) + 1, _OFTEN * runs)
                self.usual_signs = {way for way, seen in habit.ways.items() if seen.count >= often}
            case (question,):
                self.order[question] = _always(question, habit, rules)
            case (observe.SOURCE, path):
                if ways := _narrowest(_always(observe.SOURCE, habit, rules)):
                    self.sources[path] = ways
                    self._reads(*ways)
            case (observe.ARGUMENT, path):
                if ways := _narrowest(_always(observe.ARGUMENT, habit, rules)):
                    self.arguments[path] = ways
            case (observe.MENTION, path):
                if ways := _always(observe.MENTION, habit, rules):
                    self.mentions[path] = ways
                    self._reads(path)
            case (question, path, *label):
                if lookup := _lookup(question, "".join(label), habit, rules):
                    self.lookups[question, path].append(lookup)
                    self._reads(lookup.path)

    def _reads(self, *ways: str) -> None:
        paths = (path for way in ways for path in re.split(" [-+*] ", way))
        self.reads.update(path.removeprefix(UNCHANGED).partition(".")[0] for path in paths)


def _always(family: str, habit: Habit, rules: Rules) -> Ways:
    runs, found = habit.runs, {}
    for way, seen in sorted((habit.ways or {}).items()):
        rest = RunCount(runs.count - seen.count, runs.checksum - seen.checksum)
        if rule := rules.supported(family, runs.count, [rest]):
            found[way] = rule
    return found


def _narrowest(ways: Ways) -> Ways:
    """The sources, without those that only say less than another."""
    named = {w: rule for w, rule in ways.items() if w != ANYWHERE and UNCHANGED + w not in ways}
    return named or ways


def _lookup(question: str, path: str, habit: Habit, rules: Rules) -> Lookup | None:
    ways = habit.ways or {}
    results: dict[Json, tuple[Json, int, int]] = {}
    totals: Counter[Json] = Counter()
    exceptions = []
    for way in sorted(ways, key=lambda way: (-ways[way].count, way)):
        label, result = json.loads(way)
        totals[label] += ways[way].count
        if label in results:
            exceptions.append(ways[way])
        else:
            results[label] = result, ways[way].count, 0
    results = {
        label: (result, count, totals[label])
        for label, (result, count, _) in results.items()
        if count >= _RUNS_A_LABEL and count >= 0.8 * totals[label]
    }
    # If every label has the same result, the labels have nothing to do with it.
    if len({result for result, *_ in results.values()}) < 2 - (question == observe.CONSTANT):
        return None
    runs = min(habit.runs.count, sum(total for *_, total in results.values()))
    rule = rules.supported(question, runs, exceptions, len(results))
    if rule and question == observe.CONSTANT:
        rule.warns = False  # Prices and limits change, so this counts only once a run is bad.
    return Lookup(rule, path, results, frozenset(ways)) if rule else None
