"""The detector of loops that make no progress and never resolve.

Repetition alone is no fault: batches, polls and counters all repeat. A loop here is three rounds or
more in which no step produced anything new, with no way out found afterwards, and with some sign
that the repeating was not meant.

That sign is a round that reports a setback, a recursion or turn limit, or a bad run whose agents
traded the same messages. The cause is the first of the identical results or errors. Where the work
itself went well, it is the supervisor's first decision to have it done again. Rounds that differ
only in wording are a fault if a limit stopped the run, and otherwise a sign in a bad run.
"""

import bisect
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TypeAlias

from culpable._evidence import words
from culpable._evidence.detectors.sameness import has_grown, is_reworded, nothing_new
from culpable._evidence.detectors.scan import Finding, Scan
from culpable._evidence.detectors.wording import gives_up, is_setback
from culpable._model import Json, Run, Step
from culpable._model.graph.episode import role_of
from culpable._model.graph.order import ancestors
from culpable._model.run import is_traced, read_by, speaker_of, written_by
from culpable._model.text import quoted
from culpable._model.values.marks import REDACTED, marks_in
from culpable._model.values.messages import calls_in, latest, leaves, text_of
from culpable._model.values.tool_errors import returned_error

_ROUNDS = 3
_PERIODS = (1, 2, 3)
"""How many different calls of one agent a round may hold."""
_RECENT_STEPS = 20

_Sameness: TypeAlias = Callable[[Step, Step], bool]


def loops(scan: Scan) -> list[Finding]:
    """Finds the agent that stopped making progress in each loop.

    Rounds that differ only in wording are a fault once a limit has had to stop the run, and a sign
    in any other bad run.
    """
    run = scan.run
    if len(run.steps) - len(scan.by_agent) < _ROUNDS - 1:
        return []
    at_limit = bool(run.error and words.LIMIT_ERROR.search(run.error, 0, 300))
    # Where the last rounds are the very same, earlier ones that differed may have been progress.
    if at_limit and not all(_period(each, _same) == 1 for each in _repeated(_calls_by_label(scan))):
        return _found(scan, _same_or_reworded, at_limit) or _found(scan, _same, at_limit)
    found = _found(scan, _same, at_limit)
    if found or at_limit or not scan.bad:
        return found
    return [each._replace(mild=True) for each in _found(scan, _same_or_reworded, at_limit)]


def _found(scan: Scan, same: _Sameness, at_limit: bool) -> list[Finding]:
    """The loops in a run, where `same` says whether two calls gave the same."""
    repeating = []
    calls_by_label = _calls_by_label(scan)
    for calls in _repeated(calls_by_label):
        period = _period(calls, same)
        if period == 1 and not at_limit and _are_two_items(*calls[-2:]):
            continue
        if period:
            repeating.append((calls, period))
    if not repeating:
        return []
    search = _Search(scan.run, calls_by_label, scan.bad, at_limit, same)
    return list(search.among(repeating))


def _are_two_items(before: Step, after: Step) -> bool:
    """Whether two calls in a row had different inputs, as in a batch whose results are alike."""
    return after.index == before.index + 1 and not _same_input(before, after)


def _calls_by_label(scan: Scan) -> dict[str, list[Step]]:
    """Each agent's calls. Methods of one name are as many agents as they have owners."""
    if not any(map(attrgetter("owner"), scan.run.steps)):
        return scan.by_agent
    calls: dict[str, list[Step]] = {}
    for step in scan.run.steps:
        calls.setdefault(step.label, []).append(step)
    return calls


def _repeated(calls_by_label: dict[str, list[Step]]) -> list[list[Step]]:
    """The calls of each agent that ran often enough to be in a loop."""
    return [
        each for each in calls_by_label.values() if len(each) >= _ROUNDS and not _steers(each[-1])
    ]


def _same_or_reworded(before: Step, after: Step) -> bool:
    is_alike = (before.label, before.error, before.goto) == (after.label, after.error, after.goto)
    # Calls with other arguments are other work, however alike their words.
    said = before.kind != "tool" and not any(calls_in(latest(after.output)))
    return _same(before, after) or (is_alike and said and is_reworded(before.output, after.output))


def _same(before: Step, after: Step) -> bool:
    """Whether the later call of an agent gave nothing that the earlier one had not."""
    if before.label != after.label:
        return False
    is_same_error = before.error == after.error or nothing_new(before.error, after.error)
    return is_same_error and nothing_new(written_by(before), written_by(after))


def _same_input(before: Step, after: Step) -> bool:
    return _steers(after) or nothing_new(read_by(before), read_by(after))


def _alike(earlier: list[Step], later: list[Step], same: _Sameness) -> bool:
    """Whether two rounds have the same steps, in any order."""
    by_name = functools.partial(sorted, key=lambda step: step.label)
    return len(earlier) == len(later) and all(map(same, by_name(earlier), by_name(later)))


def _period(calls: list[Step], same: _Sameness) -> int:
    """After how many calls an agent's last results come round again, or 0."""
    for period in _PERIODS:
        if len(calls) < _ROUNDS * period:
            break
        from_the_end = range(1, (_ROUNDS - 1) * period + 1)
        if all(same(calls[-place - period], calls[-place]) for place in from_the_end):
            return period
    return 0


@dataclass
class _Search:
    """Tells which of a run's repetitions are loops, and whom to name for each."""

    run: Run
    calls: dict[str, list[Step]]
    """Each agent's calls, by its label."""
    bad: bool
    at_limit: bool
    """The run was stopped for taking too many steps."""
    same: _Sameness
    _has_ended: dict[int, bool] = field(default_factory=dict)

    def among(self, repeating: list[tuple[list[Step], int]]) -> Iterator[Finding]:
        """The loops among the agents whose results repeat, each given as its calls and period."""
        run = self.run
        closing = next(step for step in reversed(run.steps) if not _steers(step))
        last_words = run.output if isinstance(run.output, str) else closing.output
        went_wrong = self.bad or bool(run.error) or gives_up(last_words)
        troubled = went_wrong or is_setback(closing)
        settled: set[str] = set()
        for calls, period in repeating:
            last = calls[-1]
            if last.label in settled or not (troubled or is_setback(last)):
                continue
            first, second = calls[-1 - 2 * period], calls[-1 - period]
            earlier, later = self._round(first, second), self._round(second, last)
            if any(s.label == a.label for s in later for a in ancestors(run, s.index)):
                continue  # Recursion: one result on its way out, not one result again and again.
            if any(map(_is_unknown, later)):
                continue
            members = {step.label for step in later}
            stuck = _alike(earlier, later, self.same)
            if self.at_limit and self._outermost(run.steps[-1]).label in members:
                # A run that was stopped for going round needs no proof that every part was stuck.
                found = stuck or is_setback(last) or self._ignores_feedback(calls, earlier, later)
            elif stuck:
                found = (
                    self._in_turn(first, second, last)
                    and _alike(earlier, later, _same_input)
                    and self._unmeant(later, went_wrong)
                    and not self._resolved(later)
                    and not self._is_batch(calls)
                )
            else:
                found = self._ignores_feedback(calls, earlier, later) and not self._resolved(later)
            if found or stuck:
                settled |= members
            if found:
                yield self._finding(later)

    def _round(self, start: Step, end: Step) -> list[Step]:
        """The steps after `start` up to `end`, less those of a branch that only ran alongside."""
        steps = self.run.steps
        leading, waiting = {end.index}, [end]
        while waiting:
            step = waiting.pop()
            for index in (*step.after, step.parent):
                if index is not None and index not in leading:
                    leading.add(index)
                    if index > start.index:
                        waiting.append(steps[index])
        between = steps[start.index + 1 : end.index + 1]
        if leading.isdisjoint((start.index, start.parent)):
            return list(between)
        for step in between:
            if step.parent in leading and not step.after:
                leading.add(step.index)
        return [step for step in between if step.index in leading]

    def _in_turn(self, first: Step, second: Step, third: Step) -> bool:
        """Whether three calls are rounds, each of which carries on from the last."""
        if is_traced(second) and second.after and second.after == third.after:
            return False  # Items of one fan-out.
        return self._continues(first, second)

    def _continues(self, before: Step, after: Step) -> bool:
        """Whether two calls have one input, but for what the loop itself put there."""
        return (
            _same_input(before, after)
            or has_grown(before.input, after.input)
            or self._fed_back(before, after)
        )

    def _fed_back(self, before: Step, after: Step) -> bool:
        """Whether a call was given something that was made since the earlier one began."""
        return self._latest_source.get(after.index, -1) >= before.index

    @functools.cached_property
    def _latest_source(self) -> dict[int, int]:
        """For each step, the last earlier step that handed it a value."""
        steps = self.run.steps
        latest_source: dict[int, int] = {}
        for edge in self.run.edges:
            handed = edge.observed or steps[edge.target].input in (None, steps[edge.source].output)
            if handed and edge.source < edge.target:
                latest_source[edge.target] = max(edge.source, latest_source.get(edge.target, -1))
        return latest_source

    def _unmeant(self, steps: list[Step], went_wrong: bool) -> bool:
        """Whether anything in a round shows that the application did not mean to repeat it."""
        workers = [step for step in steps if not _steers(step) and step.error_from is None]
        if all(step.error for step in workers):
            return False  # The errors are nominated in their own right.
        if any(map(is_setback, workers)):
            return True
        if not went_wrong:
            return False
        if any(step.kind == "model" and any(calls_in(step.output)) for step in workers):
            return True  # A model that asks the same and hears the same is working through no list.
        last = steps[-1]
        if any(step.output in ([], {}, "") for step in workers if not is_traced(step)):
            return True
        if last.output is False or any(
            words.TRIES_KEY.search(key) for key, _ in leaves(latest(last.input))
        ):
            return True
        return any(map(_says_something, workers)) and self._is_conversation(steps)

    def _is_conversation(self, steps: list[Step]) -> bool:
        """Whether a round has several agents, each of which is given what the others said."""
        outer = [step for step in steps if step.kind != "router" and self._outermost(step) is step]
        if len({step.label for step in outer}) < 2:
            return False
        for step in outer:
            if not _steers(step):
                before, after = self.calls[step.label][-2:]
                if not self._fed_back(before, after) and not has_grown(before.input, after.input):
                    return False
        return True

    def _ignores_feedback(self, calls: list[Step], earlier: list[Step], later: list[Step]) -> bool:
        """Whether the agent that opens each round hands in work that has been turned down."""
        others = {step.label for step in later[:-1] if not _steers(step)}
        return (
            bool(others)
            and all(calls[0].index < self.calls[name][0].index for name in others)
            and " " in text_of(latest(calls[-1].output))
            and not is_setback(calls[-1])
            and self._fed_back(calls[-2], calls[-1])
            and all(any(map(is_setback, steps)) for steps in (earlier, later))
            and all(step.index != calls[-1].parent for step in later)
        )

    def _resolved(self, steps: list[Step]) -> bool:
        """Whether anything after the last round found a way out."""
        known = {step.label: step for step in steps}
        working = self._working_steps
        start = bisect.bisect(working, steps[-1].index, key=attrgetter("index"))
        for step in working[start:]:
            if self._ends_the_work(step):
                return False
            if speaker_of(self.run, step).label in known:  # One model may serve many agents.
                if not any(self.same(each, step) for each in steps):
                    # A loop's own agent moving on saves the run only if the run was saved.
                    return not (self.bad and is_setback(steps[-1]) and self._is_last(step))
            elif not is_traced(step) and step.input is not None and step.input == steps[-1].input:
                return True
        return False

    @functools.cached_property
    def _working_steps(self) -> list[Step]:
        """The steps that did work, and had no setback."""
        returned = (step for step in self.run.steps if step.ending == "returned")
        return [step for step in returned if not _steers(step) and not is_setback(step)]

    def _is_last(self, step: Step) -> bool:
        return self._outermost(self.run.steps[-1]).index in (step.index, step.parent)

    def _ends_the_work(self, step: Step) -> bool:
        if step.index not in self._has_ended:
            self._has_ended[step.index] = gives_up(step.output) or _exits(step.output)
        return self._has_ended[step.index]

    def _is_batch(self, calls: list[Step]) -> bool:
        """Whether there was a list to work through, with an item for each call."""
        first, last = calls[0], calls[-1]
        before = self.run.steps[max(0, first.index - _RECENT_STEPS) : first.index]
        values = [self.run.input, first.input, *(step.output for step in before)]
        if first.parent is not None:
            values.append(self.run.steps[first.parent].input)
        may_be_a_cursor = is_traced(last) and not _counts_tries(last)
        for value in values:
            for items in _lists(value):
                if may_be_a_cursor and len(items) == len(calls):
                    return True
                if items.count(items[-1]) >= _ROUNDS and _holds(last.input, items[-1]):
                    return True
        return False

    def _outermost(self, step: Step) -> Step:
        """The step, or the furthest of its ancestors that also ran again and again."""
        while step.parent is not None and len(self.calls[self.run.steps[step.parent].label]) > 1:
            step = self.run.steps[step.parent]
        return step

    def _finding(self, last_round: list[Step]) -> Finding:
        repeats = {step.label: self._repeats(step.label) for step in last_round}
        chosen = self._first_to_stall(repeats)
        if not any(is_setback(step) for step in last_round if not _decides(step)):
            chosen = _sent_back(repeats) or chosen
        first = chosen[0]
        start = speaker_of(self.run, first)
        reason = f"made no progress in {len(chosen)} calls"
        others = [name for name in repeats if name not in (start.label, first.label)]
        if others:
            reason += f", in a loop with {', '.join(others[:5])}"
        result = first.error or text_of(latest(first.output)) or first.goto or first.output
        members = (step.index for label in repeats for step in self.calls[label])
        path = sorted(index for index in members if index >= start.index)
        return Finding(start.index, f"{reason}: it kept giving {quoted(result)}", tuple(path))

    def _first_to_stall(self, repeats: dict[str, list[Step]]) -> list[Step]:
        """The repeated calls of the agent with which progress ended."""
        stuck = [each for each in repeats.values() if len(each) > 1 and not _steers(each[-1])]
        stuck = [each for each in stuck if not _is_idle(each[0])] or stuck
        failing = [each for each in stuck if each[0].error or returned_error(each[0])]
        if failing:
            return max(failing, key=lambda each: each[0].index)
        # Progress ends when the last agent that was still changing its work stops doing so.
        changed = [each for each in stuck if len(each) < len(self.calls[each[0].label])]
        if changed:
            return max(changed, key=lambda each: self.calls[each[0].label][-len(each) - 1].index)
        return min(stuck, key=lambda each: each[0].index)

    def _repeats(self, agent: str) -> list[Step]:
        """An agent's calls, from the first of those whose results keep coming round."""
        calls = self.calls[agent]
        # Its last call may be the one that gave up, or that the run was stopped in.
        for end in (len(calls), len(calls) - 1):
            period = _period(calls[:end], self.same) or 1
            start = end - period
            while start > 0 and self.same(calls[start - 1], calls[start - 1 + period]):
                start -= 1
            if end - start > 1:
                return calls[start:]
        return calls[-1:]


def _steers(step: Step) -> bool:
    """Whether a step only chooses a route, and does no work."""
    return step.kind == "router" or (role_of(step) == "router" and not step.writes)


def _says_something(step: Step) -> bool:
    texts = (leaf for _, leaf in leaves(latest(step.output)) if isinstance(leaf, str))
    return any(text != step.label for text in texts)


def _is_idle(step: Step) -> bool:
    """Whether it is a framework's hook that had nothing to add."""
    return step.plumbing and not (step.output or step.error)


def _decides(step: Step) -> bool:
    """Whether it is an agent that chooses who goes next, as a supervisor does."""
    return step.kind == "agent" and (step.role == "router" or bool(step.goto))


def _sent_back(repeats: dict[str, list[Step]]) -> list[Step]:
    """A supervisor's calls after the work was first done. The needless steps start there."""
    deciders = [calls for calls in repeats.values() if _decides(calls[0])]
    workers = [calls for calls in repeats.values() if not (_decides(calls[0]) or _steers(calls[0]))]
    if not deciders or not workers:
        return []
    done = max(calls[0].index for calls in workers)
    return [step for step in deciders[0] if step.index > done]


def _is_unknown(step: Step) -> bool:
    """Whether a step's values hold placeholders, which look equal and may not be."""
    # A graph's state often holds a client or a secret beside the data that matters.
    values = [step.output]
    if not is_traced(step) and not _steers(step):
        values.append(step.input)
    return any(value == REDACTED or marks_in(latest(value)) - {"redacted"} for value in values)


def _exits(output: Json) -> bool:
    return any(isinstance(leaf, str) and leaf.lower() in words.EXITS for _, leaf in leaves(output))


def _counts_tries(step: Step) -> bool:
    return isinstance(step.output, dict) and any(words.TRIES_KEY.search(key) for key in step.output)


def _lists(value: Json, depth: int = 0) -> Iterator[list[Json]]:
    """The lists near the top of a value that are long enough to have made a loop."""
    if isinstance(value, list) and len(value) >= _ROUNDS:
        yield value
    elif isinstance(value, dict) and depth < 3:
        for item in value.values():
            yield from _lists(item, depth + 1)


def _holds(value: Json, item: Json) -> bool:
    return bool(value == item) or (isinstance(value, dict) and item in value.values())
