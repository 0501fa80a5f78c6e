"""What `verify` says below its counts: what a finding rests on, and what to do next."""

from collections import Counter
from collections.abc import Iterator, Sequence

from culpable._model import Check, Verdict
from culpable._model.text import counted, shortened
from culpable._monitor.recheck import Recheck, block_at_fault
from culpable._replay.differences import blocks_in
from culpable._replay.repair import Repair


class Notes:
    """Gathers the notes of one verification, run by run."""

    def __init__(self, repairs: Sequence[Repair]) -> None:
        self.on_specs: list[str] = []
        """A sentence on each of the caller's specs that matches no step."""
        self._untried = {id(each): each for each in repairs}
        self._unanswered: set[str] = set()
        self._changed_by_a_fix: dict[str, tuple[int, str]] = {}
        """By tool, in how many fixed runs its calls differ, and the first such difference."""
        self._fixed_by_a_block: Counter[tuple[str, str]] = Counter()
        self._failing_of_a_block: Counter[tuple[str, str]] = Counter()
        """These two count runs by the step that was blocked and the rule that blocked it."""
        self._held_back: set[str] = set()
        """The steps that did not run, in runs that still fail."""

    def add(self, found: Recheck) -> None:
        log, today = found.log, found.today
        if log is None:
            return
        if log.unanswered:
            self._unanswered.add(log.unanswered)
        for applied in log.applied:
            self._untried.pop(id(applied.repair), None)
        if today is None:
            return
        if found.finding == "fixed":
            self._add_fixed(found, today)
        elif found.finding == "still_failing":
            block = block_at_fault(today)
            if block:
                self._failing_of_a_block[_step_and_rule(block, today)] += 1
            else:
                steps = today.run.steps
                self._held_back.update(s.label for s in steps if s.index in log.withheld)

    def _add_fixed(self, found: Recheck, today: Verdict) -> None:
        blocks = blocks_in(today.run).values()
        self._fixed_by_a_block.update({_step_and_rule(each, today) for each in blocks})
        texts = {each.recorded.label: each.text for each in found.changes if each.kind != "blocked"}
        for name, text in texts.items():
            count, first = self._changed_by_a_fix.get(name, (0, text))
            self._changed_by_a_fix[name] = count + 1, first

    def sentences(self) -> Iterator[str]:
        yield from self.on_specs
        for (name, rule), count in sorted(self._failing_of_a_block.items()):
            yield (
                f"In {counted(count, 'failing run')} {name} did not run, since {rule} blocked it. "
                "The failure is that it is still asked for. Change the prompt or the code that "
                "asks; or add a judge or an outcome check, so that a run which ends well after the "
                f"block passes; or accept every such block with expected=[{rule!r}] on {name}."
            )
        if self._held_back:
            yield (
                "These were held back and gave their recorded output, so an edit inside them did "
                f"not run: {shortened(', '.join(sorted(self._held_back)), 400)}. If your fix is "
                "there, give one that only reads effects=False. For one that acts, stand in with "
                "Repair.function, or move the rule into a guard with requires=."
            )
        for (name, rule), count in sorted(self._fixed_by_a_block.items()):
            yield (
                f"In {counted(count, 'fixed run')} the fix rests on a block: {name} is still "
                f"asked for, and {rule} stops it."
            )
        for count, text in self._changed_by_a_fix.values():
            yield f"In {counted(count, 'fixed run')} an action differs. For one, {text}."
        for name in sorted(self._unanswered):
            answer = f"Repair.output({name!r}, ...)"
            yield f"To get past {name}, which never runs, answer for it: {answer}."
        for repair in self._untried.values():
            yield f"No run reached {repair.agent!r}, so its repair was not tried."


def _step_and_rule(block: Check, verdict: Verdict) -> tuple[str, str]:
    assert block.consumer_step is not None
    return verdict.run.steps[block.consumer_step].label, block.name
