"""What a number of runs supports: a rule, its exceptions, and which rules are worth a warning.

Every rule is broken now and then by a healthy run, and an application has hundreds. A good run
that is the only one to break a rule would have been warned of had it come later, so the share of
such runs estimates the rate of false warnings. Where that is high, the weakest rules are dropped.
"""

import math
import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple, Self

from culpable._model import Json
from culpable._scores.counts import Occurrences, Sum

FEWEST_RUNS = 20
_RUNS_TO_WARN = 30
_RUNS_AN_OPTION = 10
_SECRETLY_BAD = 0.02
_FALSE_WARNINGS = 0.005
_MOST_WAYS = 96


def tolerance(runs: int) -> int:
    """Return how many of so many runs may be bad without anyone having said so."""
    expected = _SECRETLY_BAD * runs
    return int(expected + math.sqrt(expected))


def checksum_of(run_id: str) -> int:
    return zlib.crc32(run_id.encode(errors="surrogatepass"))


@dataclass(slots=True)
class RunCount(Sum):
    """A number of runs. The difference of two checksums tells which run one count lacks."""

    count: int = 0
    checksum: int = 0


def counted_runs(seen: Occurrences) -> RunCount:
    """Return occurrences as a count whose checksum names the run, if there is just one."""
    return RunCount(seen.count, sum(map(checksum_of, seen.ids)))


@dataclass(slots=True)
class Habit(Sum):
    """The runs in which one question about an agent came up, and those with each answer.

    A question is one such as "where did this field come from?". An answer is called a way.
    """

    runs: RunCount = field(default_factory=RunCount)
    ways: dict[Any, RunCount] | None = field(default_factory=dict)
    """`None` if there are too many."""

    def add(self, ways: Iterable[Hashable], checksum: int) -> None:
        """Count one run, which took these ways."""
        counts = [self.runs]
        if self.ways is not None:
            counts += (self.ways.setdefault(way, RunCount()) for way in ways)
        for each in counts:
            each.count += 1
            each.checksum += checksum

    def merge(self, other: Self) -> None:
        self.runs.merge(other.runs)
        if self.ways is not None and other.ways is not None:
            for way, seen in other.ways.items():
                self.ways.setdefault(way, RunCount()).merge(seen)
        if other.ways is None or len(self.ways or ()) > _MOST_WAYS:
            self.ways = None


@dataclass(slots=True, eq=False)
class Rule:
    """The evidence for something that nearly all good runs do."""

    family: str
    """The kind of rule: `type`, `field`, `word`, ..., or the question of a habit."""
    runs: int
    """The runs that could have broken it."""
    exceptions: Sequence[RunCount] = ()
    options: int = 1
    """How many things it allows. The more, the likelier that the runs missed one."""
    accuses: bool = True
    warns: bool = True
    warns_of_the_rare: bool = True
    """Whether it warns of what a few good runs did too. It accuses of that in any case."""

    @property
    def broken(self) -> int:
        """How many good runs broke it."""
        return sum(each.count for each in self.exceptions)

    @property
    def strength(self) -> float:
        return self.runs / self.options

    def speaks(self, bad: bool, is_unseen: bool) -> bool:
        """Whether a deviation from it counts, in a `bad` run or in another.

        `is_unseen` says that no good run deviated in the same way.
        """
        if bad:
            return self.accuses
        return self.warns and (is_unseen or self.warns_of_the_rare)

    @property
    def evidence(self) -> str:
        """`in 412 good runs`, or `in 409 of 412 good runs`."""
        return in_good_runs(self.runs - self.broken, self.runs)


def in_good_runs(held: int, total: int) -> str:
    if held < total:
        return f"in {held:,} of {total:,} good runs"
    return f"in {total:,} good runs"


class RelationDeviation(NamedTuple):
    """One broken rule on how values, or steps, relate to each other."""

    rule: Rule
    reason: str
    is_unseen: bool
    """No good run did the like."""
    value: Json = None
    """The value that came from none of its usual sources, if that is the deviation."""


class RuleBook:
    """Makes the rules of one baseline, and keeps them so that they can be weighed together."""

    def __init__(self) -> None:
        self._families: dict[str, list[Rule]] = defaultdict(list)

    def supported(
        self, family: str, runs: int, exceptions: Iterable[RunCount] = (), options: int = 1
    ) -> Rule | None:
        """Return a new rule, unless it has too few runs or too many exceptions."""
        rule = Rule(family, runs, [each for each in exceptions if each.count > 0], options)
        if runs < FEWEST_RUNS or rule.broken > tolerance(runs):
            return None
        self._families[family].append(rule)
        return rule

    def always_taken(self, family: str, habit: Habit) -> dict[Any, Rule]:
        """Return a new rule for each way that nearly all the runs of a habit took."""
        runs, rules = habit.runs, {}
        for way, seen in (habit.ways or {}).items():
            others = RunCount(runs.count - seen.count, runs.checksum - seen.checksum)
            rule = self.supported(family, runs.count, [others])
            if rule:
                rules[way] = rule
        return rules

    def calibrate(self, runs: int) -> None:
        """Silence the rules that would warn of, or accuse, too many of these good runs."""
        every_rule = (rule for rules in self._families.values() for rule in rules)
        is_steady = len(_lone(every_rule)) <= tolerance(runs)
        for rules in self._families.values():
            exceptions = {(each.count, each.checksum) for rule in rules for each in rule.exceptions}
            are_few = sum(count for count, _ in exceptions) <= round(_SECRETLY_BAD * runs)
            for rule in rules:
                rule.warns_of_the_rare = is_steady and are_few
                has_few_runs = rule.runs < min(runs, _RUNS_TO_WARN)
                may_lack_a_word = rule.family == "word" and rule.strength < _RUNS_AN_OPTION
                if has_few_runs or may_lack_a_word:
                    rule.warns = False
            if not is_steady:
                for rule in _weakest(rules, _FALSE_WARNINGS * runs):
                    rule.warns = False
                for rule in _weakest(rules, _SECRETLY_BAD * runs):
                    rule.accuses = False


def _lone(rules: Iterable[Rule]) -> set[int]:
    """Return the checksums of the runs that are alone in breaking one of these rules."""
    return {each.checksum for rule in rules for each in rule.exceptions if each.count == 1}


def _weakest(rules: Sequence[Rule], allowed: float) -> list[Rule]:
    """Return the weakest rules, without which at most `allowed` good runs would stand out."""
    lone: set[int] = set()
    ranked = sorted(rules, key=lambda rule: -rule.strength)
    for strength, equals in groupby(ranked, key=lambda rule: rule.strength):
        lone |= _lone(equals)
        if len(lone) > allowed:
            return [rule for rule in ranked if rule.strength <= strength]
    return []
