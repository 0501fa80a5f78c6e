"""The detector of loops that make no progress and never resolve.

Repetition alone is no fault: batches, polls and counters all repeat. A loop here is three rounds or
more in which no step produced anything new, with no way out found afterwards, and with some sign
that the repeating was not meant.

That sign is a round that reports a setback, a recursion or turn limit, or a bad run whose agents
traded the same messages. The cause is the first of the identical results or errors. Where the work
itself went well, it is the supervisor's first decision to have it done again.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import cached_property
from operator import attrgetter
from typing import TypeAlias

from culpable._evidence import words
from culpable._evidence.detectors.progress import (
    gives_up,
    has_grown,
    is_reworded,
    is_setback,
    nothing_new,
)
from culpable._evidence.detectors.scan import Finding, Scan, following, text_leaves
from culpable._model import Json, Step
from culpable._model.graph.episode import role_of_step
from culpable._model.graph.order import ancestors
from culpable._model.run import is_traced, read_by, speaker_of, written_by
from culpable._model.text import quoted
from culpable._model.values.marks import REDACTED, marks_in
from culpable._model.values.messages import calls_in, latest, leaves, text_of

_ROUNDS = 3
_PERIODS = (1, 2, 3)
"""How many different calls of one agent a round may hold."""
_RECENT_STEPS = 20

_Sameness: TypeAlias = Callable[[Step, Step], bool]


def loops(scan: Scan) -> list[Finding]:
    """Find the agent that stopped making progress in each loop.

    Rounds that differ only in wording are a fault once a limit has had to stop the run, and a sign
    in any other bad run.
    """
    repeated_steps = len(scan.run.steps) - len(scan.by_agent)
    if repeated_steps < _ROUNDS - 1:
        return []
    exact = _Loops(scan, _same_result)
    if exact.hit_a_limit:
        # Where the last rounds are the very same, earlier ones that differed may be progress.
        if all(_period(calls, _same_result) == 1 for calls in exact.candidates):
            return exact.findings()
        return _Loops(scan, _same_or_reworded).findings() or exact.findings()
    findings = exact.findings()
    if findings or not scan.bad:
        return findings
    return [each._replace(mild=True) for each in _Loops(scan, _same_or_reworded).findings()]


class _Loops:
    """Tells which of a run's repetitions are loops, and whom to name for each.

    Args:
        scan: The run.
        same: Says whether two calls of an agent gave the same.
    """

    def __init__(self, scan: Scan, same: _Sameness) -> None:
        self._scan = scan
        self._run = run = scan.run
        self._same = same
        self._calls = _calls_by_label(scan)
        self._has_ended: dict[int, bool] = {}
        self.hit_a_limit = bool(run.error and words.LIMIT_ERROR.search(run.error, 0, 300))
        """The run was stopped for taking too many steps."""
        often = [calls for calls in self._calls.values() if len(calls) >= _ROUNDS]
        self.candidates = [calls for calls in often if not _only_routes(calls[-1])]
        """The calls of each agent that ran often enough to be in a loop."""

    def findings(self) -> list[Finding]:
        findings = []
        settled: set[str] = set()
        for calls in self.candidates:
            period = _period(calls, self._same)
            if not period or calls[-1].label in settled or not self._is_suspect(calls, period):
                continue
            first, second, third = calls[-1 - 2 * period :: period]
            earlier, later = self._round(first, second), self._round(second, third)
            if any(map(self._is_recursive, later)) or any(map(_has_placeholders, later)):
                continue
            members = {step.label for step in later}
            is_stuck = _are_alike(earlier, later, self._same)
            if self.hit_a_limit and self._outermost(self._run.steps[-1]).label in members:
                # A run that was stopped for going round needs no proof that every part was stuck.
                is_loop = (
                    is_stuck or is_setback(third) or self._ignores_feedback(calls, earlier, later)
                )
            elif is_stuck:
                is_loop = (
                    self._are_in_turn(first, second, third)
                    and _are_alike(earlier, later, _same_input)
                    and self._was_not_meant(later)
                    and not self._was_resolved(later)
                    and not self._is_batch(calls)
                )
            else:
                is_ignored = self._ignores_feedback(calls, earlier, later)
                is_loop = is_ignored and not self._was_resolved(later)
            if is_loop or is_stuck:
                settled |= members
            if is_loop:
                findings.append(self._finding(later))
        return findings

    def _is_suspect(self, calls: list[Step], period: int) -> bool:
        """Whether calls with like results came to a bad end, and are not plainly a batch."""
        before, last = calls[-2:]
        are_in_a_row = period == 1 and last.index == before.index + 1
        if are_in_a_row and not self.hit_a_limit and not _same_input(before, last):
            return False
        return self._went_wrong or is_setback(self._last_worker) or is_setback(last)

    @cached_property
    def _last_worker(self) -> Step:
        return next(step for step in reversed(self._run.steps) if not _only_routes(step))

    @cached_property
    def _went_wrong(self) -> bool:
        if self._scan.bad or self._run.error:
            return True
        if isinstance(self._run.output, str):
            return gives_up(self._run.output)
        return gives_up(self._last_worker.output)

    def _round(self, start: Step, end: Step) -> list[Step]:
        """The steps after `start` up to `end`, less those of a branch that only ran alongside."""
        steps = self._run.steps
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

    def _is_recursive(self, step: Step) -> bool:
        """Whether a step ran inside itself. One result then shows at each level on its way out."""
        return any(outer.label == step.label for outer in ancestors(self._run, step.index))

    def _are_in_turn(self, first: Step, second: Step, third: Step) -> bool:
        """Whether three calls are rounds, each of which carries on from the last."""
        if is_traced(second) and second.after and second.after == third.after:
            return False  # Items of one fan-out.
        return _same_input(first, second) or self._builds_on(first, second)

    def _builds_on(self, before: Step, after: Step) -> bool:
        return has_grown(before.input, after.input) or self._was_fed_back(before, after)

    def _was_fed_back(self, before: Step, after: Step) -> bool:
        """Whether a call was given something that was made since the earlier one began."""
        return self._latest_source.get(after.index, -1) >= before.index

    @cached_property
    def _latest_source(self) -> dict[int, int]:
        """For each step, the last earlier step that handed it a value."""
        steps = self._run.steps
        latest_source: dict[int, int] = {}
        for edge in self._run.edges:
            handed = edge.observed or steps[edge.target].input in (None, steps[edge.source].output)
            if handed and edge.source < edge.target:
                latest_source[edge.target] = max(edge.source, latest_source.get(edge.target, -1))
        return latest_source

    def _was_not_meant(self, last_round: list[Step]) -> bool:
        """Whether anything in a round shows that the application did not mean to repeat it."""
        workers = [s for s in last_round if not _only_routes(s) and s.error_from is None]
        if all(step.error for step in workers):
            return False  # The errors are nominated in their own right.
        if any(map(is_setback, workers)):
            return True
        if not self._went_wrong:
            return False
        if any(step.kind == "model" and any(calls_in(step.output)) for step in workers):
            return True  # A model that asks the same and hears the same is working through no list.
        if any(step.output in ([], {}, "") for step in workers if not is_traced(step)):
            return True
        last = last_round[-1]
        is_a_retry = any(words.TRIES_KEY.search(key) for key, _ in leaves(latest(last.input)))
        if is_a_retry or last.output is False:
            return True
        return any(map(_says_something, workers)) and self._is_conversation(last_round)

    def _is_conversation(self, last_round: list[Step]) -> bool:
        """Whether a round has several agents, each of which is given what the others said."""
        agents = [s for s in last_round if s.kind != "router" and self._outermost(s) is s]
        if len({step.label for step in agents}) < 2:
            return False
        workers = itertools.filterfalse(_only_routes, agents)
        return all(self._builds_on(*self._calls[step.label][-2:]) for step in workers)

    def _ignores_feedback(self, calls: list[Step], earlier: list[Step], later: list[Step]) -> bool:
        """Whether the agent that opens each round hands in work that has been turned down."""
        last = calls[-1]
        critics = [self._calls[step.label][0] for step in later[:-1] if not _only_routes(step)]
        if not critics or any(critic.index <= calls[0].index for critic in critics):
            return False
        hands_in_work = " " in text_of(latest(last.output)) and not is_setback(last)
        if not hands_in_work or any(step.index == last.parent for step in later):
            return False
        was_turned_down = any(map(is_setback, earlier)) and any(map(is_setback, later))
        return was_turned_down and self._was_fed_back(calls[-2], last)

    def _was_resolved(self, last_round: list[Step]) -> bool:
        """Whether anything after the last round found a way out."""
        last = last_round[-1]
        members = {step.label for step in last_round}
        for step in following(self._sound_steps, last.index, most=len(self._sound_steps)):
            if self._ends_the_work(step):
                return False
            if speaker_of(self._run, step).label in members:  # One model may serve many agents.
                if not any(self._same(each, step) for each in last_round):
                    # A loop's own agent moving on saves the run only if the run was saved.
                    return not (self._scan.bad and is_setback(last) and self._is_last(step))
            elif not is_traced(step) and step.input is not None and step.input == last.input:
                return True  # A fallback took the same work over.
        return False

    @cached_property
    def _sound_steps(self) -> list[Step]:
        """The steps that did work, and had no setback."""
        returned = (step for step in self._run.steps if step.ending == "returned")
        return [step for step in returned if not _only_routes(step) and not is_setback(step)]

    def _is_last(self, step: Step) -> bool:
        return self._outermost(self._run.steps[-1]).index in (step.index, step.parent)

    def _ends_the_work(self, step: Step) -> bool:
        if step.index not in self._has_ended:
            exits = any(text.lower() in words.EXITS for text in text_leaves(step.output))
            self._has_ended[step.index] = exits or gives_up(step.output)
        return self._has_ended[step.index]

    def _is_batch(self, calls: list[Step]) -> bool:
        """Whether there was a list to work through, with an item for each call."""
        first, last = calls[0], calls[-1]
        before = self._run.steps[max(0, first.index - _RECENT_STEPS) : first.index]
        values = [self._run.input, first.input, *(step.output for step in before)]
        if first.parent is not None:
            values.append(self._run.steps[first.parent].input)
        may_be_a_cursor = is_traced(last) and not _counts_tries(last)
        for items in itertools.chain.from_iterable(map(_long_lists_in, values)):
            if may_be_a_cursor and len(items) == len(calls):
                return True
            if items.count(items[-1]) >= _ROUNDS and _was_given(last, items[-1]):
                return True
        return False

    def _outermost(self, step: Step) -> Step:
        """The step, or the furthest of its ancestors that also ran again and again."""
        for outer in ancestors(self._run, step.index):
            if len(self._calls[outer.label]) == 1:
                break
            step = outer
        return step

    def _finding(self, last_round: list[Step]) -> Finding:
        repeats = {step.label: self._repeats_of(step.label) for step in last_round}
        stalled = self._first_to_stall(list(repeats.values()))
        if not any(is_setback(step) for step in last_round if not _supervises(step)):
            stalled = _needless_decisions(list(repeats.values())) or stalled
        first = stalled[0]
        culprit = speaker_of(self._run, first)
        reason = f"made no progress in {len(stalled)} calls"
        others = [label for label in repeats if label not in (culprit.label, first.label)]
        if others:
            reason += f", in a loop with {', '.join(others[:5])}"
        result = first.error or text_of(latest(first.output)) or first.goto or first.output
        members = (step.index for label in repeats for step in self._calls[label])
        path = sorted(index for index in members if index >= culprit.index)
        return Finding(culprit.index, f"{reason}: it kept giving {quoted(result)}", tuple(path))

    def _repeats_of(self, label: str) -> list[Step]:
        """An agent's calls, from the first of those whose results keep coming round."""
        calls = self._calls[label]
        # Its last call may be the one that gave up, or that the run was stopped in.
        for end in (len(calls), len(calls) - 1):
            period = _period(calls[:end], self._same) or 1
            start = end - period
            while start > 0 and self._same(calls[start - 1], calls[start - 1 + period]):
                start -= 1
            if end - start > 1:
                return calls[start:]
        return calls[-1:]

    def _first_to_stall(self, repeats: list[list[Step]]) -> list[Step]:
        """Of several agents' repeated calls, those of the agent with which progress ended."""
        stuck = [calls for calls in repeats if len(calls) > 1 and not _only_routes(calls[-1])]
        stuck = [calls for calls in stuck if not _is_idle_hook(calls[0])] or stuck
        failing = [c for c in stuck if c[0].error or self._scan.returned_error(c[0])]
        if failing:
            return max(failing, key=lambda calls: calls[0].index)
        # Progress ends when the last agent that was still changing its work stops doing so.
        by_last_change = {}
        for calls in stuck:
            earlier_calls = self._calls[calls[0].label][: -len(calls)]
            if earlier_calls:
                by_last_change[earlier_calls[-1].index] = calls
        if by_last_change:
            return by_last_change[max(by_last_change)]
        return min(stuck, key=lambda calls: calls[0].index)


def _calls_by_label(scan: Scan) -> dict[str, list[Step]]:
    """Each agent's calls. Methods of one name are as many agents as they have owners."""
    if not any(map(attrgetter("owner"), scan.run.steps)):
        return scan.by_agent
    calls: dict[str, list[Step]] = {}
    for step in scan.run.steps:
        calls.setdefault(step.label, []).append(step)
    return calls


def _period(calls: list[Step], same: _Sameness) -> int:
    """After how many calls an agent's last results come round again, or 0."""
    for period in _PERIODS:
        if len(calls) < _ROUNDS * period:
            break
        from_the_end = range(1, (_ROUNDS - 1) * period + 1)
        if all(same(calls[-place - period], calls[-place]) for place in from_the_end):
            return period
    return 0


def _are_alike(earlier: list[Step], later: list[Step], same: _Sameness) -> bool:
    """Whether two rounds have the same steps, in any order."""
    if len(earlier) != len(later):
        return False
    label = attrgetter("label")
    return all(map(same, sorted(earlier, key=label), sorted(later, key=label)))


def _same_result(before: Step, after: Step) -> bool:
    """Whether the later call of an agent gave nothing that the earlier one had not."""
    if before.label != after.label or not nothing_new(before.error, after.error):
        return False
    return nothing_new(written_by(before), written_by(after))


def _same_or_reworded(before: Step, after: Step) -> bool:
    if _same_result(before, after):
        return True
    if (before.label, before.error, before.goto) != (after.label, after.error, after.goto):
        return False
    if before.kind == "tool" or any(calls_in(latest(after.output))):
        return False  # Calls with other arguments are other work, however alike their words.
    return is_reworded(before.output, after.output)


def _same_input(before: Step, after: Step) -> bool:
    return _only_routes(after) or nothing_new(read_by(before), read_by(after))


def _only_routes(step: Step) -> bool:
    """Whether a step only chooses a route, and does no work."""
    return step.kind == "router" or (role_of_step(step) == "router" and not step.writes)


def _supervises(step: Step) -> bool:
    """Whether a step is an agent that chooses who goes next."""
    return step.kind == "agent" and (step.role == "router" or bool(step.goto))


def _needless_decisions(repeats: list[list[Step]]) -> list[Step]:
    """Of several agents' repeated calls, a supervisor's after the work was first done."""
    supervisors = [calls for calls in repeats if _supervises(calls[0])]
    first_calls = [calls[0] for calls in repeats]
    workers = [step for step in first_calls if not _supervises(step) and not _only_routes(step)]
    if not supervisors or not workers:
        return []
    done_at = max(step.index for step in workers)
    return [step for step in supervisors[0] if step.index > done_at]


def _says_something(step: Step) -> bool:
    return any(text != step.label for text in text_leaves(latest(step.output)))


def _is_idle_hook(step: Step) -> bool:
    return step.plumbing and not (step.output or step.error)


def _has_placeholders(step: Step) -> bool:
    """Whether a step's values hold placeholders, which look equal and may not be."""
    # A graph's state often holds a client or a secret beside the data that matters.
    values = [step.output]
    if not is_traced(step) and not _only_routes(step):
        values.append(step.input)
    return any(value == REDACTED or marks_in(latest(value)) - {"redacted"} for value in values)


def _counts_tries(step: Step) -> bool:
    return isinstance(step.output, dict) and any(map(words.TRIES_KEY.search, step.output))


def _long_lists_in(value: Json, depth: int = 0) -> Iterator[list[Json]]:
    """The lists near the top of a value that are long enough to have made a loop."""
    if isinstance(value, list) and len(value) >= _ROUNDS:
        yield value
    elif isinstance(value, dict) and depth < 3:
        for item in value.values():
            yield from _long_lists_in(item, depth + 1)


def _was_given(step: Step, item: Json) -> bool:
    """Whether an item is a step's input, or one of its arguments."""
    given = step.input
    return bool(given == item) or (isinstance(given, dict) and item in given.values())
