"""What many runs show of one cause, gathered for its write-up."""

import heapq
from collections import Counter
from collections.abc import Iterator

from culpable._model import Json, Run, Step, Verdict
from culpable._model.metadata import pairs_in
from culpable._model.run import is_tool
from culpable._model.values.messages import histories_in
from culpable._model.verdict import key_of
from culpable._model.workers import label_at

_EXAMPLES = 3
_MOST_COUNTED = 10_000
_LONGEST_RESULT = 300


class Occurrences:
    """What the runs of one application show of the cause of `subject`. Add each of them."""

    def __init__(self, subject: Verdict) -> None:
        self.subject = subject
        self.runs = 0
        self.count = 0
        self.first = self.last = subject.run.started_at
        self.examples: list[Verdict] = []
        """The latest other runs with this cause, each with an input of its own."""
        self.good: Verdict | None = None
        self.other_causes: Counter[tuple[str, str]] = Counter()
        """The runs of each other fingerprint, which is given with its name."""
        self._tool_results: dict[str, Json] = {}
        self._tools_reached: set[str] = set()
        self._pairs: Counter[str] = Counter()
        self._failed_pairs: Counter[str] = Counter()
        self._path = _labels_in(subject.run)

    def add(self, verdict: Verdict) -> None:
        run = verdict.run
        self.runs += 1
        pairs = pairs_in(run.metadata)
        if len(self._pairs) >= _MOST_COUNTED:
            pairs = [pair for pair in pairs if pair in self._pairs]
        self._pairs.update(pairs)
        if verdict.fingerprint == self.subject.fingerprint:
            self._tools_reached |= _labels_in(run)
            self._failed_pairs.update(pairs)
            self._add_failure(verdict)
        elif verdict.fingerprint:
            other = verdict.fingerprint, str(key_of(verdict))
            if other in self.other_causes or len(self.other_causes) < _MOST_COUNTED:
                self.other_causes[other] += 1
        elif verdict.status in ("passed", "unchecked") and run.ending == "returned":
            self.good = max(filter(None, (self.good, verdict)), key=self._worth_as_good)
            for step in self._calls_that_a_fix_may_add(run):
                self._tool_results[step.label] = step.output

    def _calls_that_a_fix_may_add(self, good: Run) -> Iterator[Step]:
        """Yield the held-back calls of a good run that bear on the cause, if they answered briefly.

        A judged cause lies in what one agent did, so only that agent's tools bear on it. Any other
        may have kept the run from all that follows.
        """
        cause, agent = self.subject.cause, None
        if cause and cause.step is not None:
            agent = label_at(self.subject.run, cause.step)
            if agent not in {good.name, *_labels_in(good)}:
                return
        for step in good.steps:
            is_held_back = step.effects or (is_tool(step) and step.effects is None)
            if not is_held_back or step.ending != "returned" or step.goto:
                continue
            is_anothers = step.parent is not None and label_at(good, step.parent) != agent
            if cause and cause.basis == "judged" and is_anothers:
                continue
            is_short = len(repr(step.output)) <= _LONGEST_RESULT
            if is_short and not any(histories_in(step.output)):
                yield step

    def _add_failure(self, verdict: Verdict) -> None:
        self.count += 1
        started = verdict.run.started_at
        if started is not None:
            self.first = min(started, self.first or started)
            self.last = max(started, self.last or started)
        if all(verdict.run.input != each.run.input for each in (self.subject, *self.examples)):
            self.examples = heapq.nlargest(_EXAMPLES, [*self.examples, verdict], key=started_at)

    def _worth_as_good(self, verdict: Verdict) -> tuple[int, bool, float]:
        """The best good run to compare with took the same path, was checked, and is recent."""
        in_common = len(self._path & _labels_in(verdict.run))
        return in_common, verdict.status == "passed", started_at(verdict)

    def unreached_tools(self) -> dict[str, Json]:
        """Return a short result of each tool that good runs called, and no failed one did."""
        results = self._tool_results.items()
        return {name: result for name, result in results if name not in self._tools_reached}

    def commonest_pairs(self) -> Iterator[tuple[str, int, int]]:
        """Yield each `key=value` of most failed runs, with how many of those and of all have it."""
        for pair, count in self._failed_pairs.most_common(5):
            if count > max(self.count / 2, 1):
                yield pair, count, self._pairs[pair]


def _labels_in(run: Run) -> set[str]:
    return {step.label for step in run.steps}


def started_at(verdict: Verdict) -> float:
    """Return when a run began. One with no time is older than any other."""
    return verdict.run.started_at or 0.0
