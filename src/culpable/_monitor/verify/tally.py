"""The result of `verify`: findings counted by cause, and notes on what they rest on."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from culpable._model import Check, Verdict
from culpable._model.cause import FAILED
from culpable._model.errors import InputError
from culpable._model.text import counted, quoted, shortened
from culpable._model.verdict import key_of
from culpable._model.verification import (
    FINDINGS,
    Finding,
    Verification,
    VerifiedCause,
    VerifiedRun,
)
from culpable._monitor.verify.findings import Recheck, block_at_fault
from culpable._replay.declaration import refusal_to_run
from culpable._replay.differences import blocks_in
from culpable._replay.player import Player
from culpable._replay.repair import Repair

_RUNS_KEPT = 20
_MOST_CAUSES = 1000


class Tally:
    """The findings so far. `notes_on_specs` tell of the caller's specs that match no step."""

    def __init__(
        self, player: Player, repairs: Sequence[Repair], notes_on_specs: list[str]
    ) -> None:
        self.counts: Counter[Finding] = Counter()
        self._player = player
        self._notes_on_specs = notes_on_specs
        self._notes = _Notes(repairs)
        self._causes: dict[tuple[Finding, str, str | None], VerifiedCause] = {}
        self._unreadable = 0
        self._would_run: dict[str, None] = {}

    def add_unreadable(self, _problem: InputError) -> None:
        self._unreadable += 1

    def add(self, found: Recheck) -> None:
        run, finding = found.before.run, found.finding
        self.counts[finding] += 1
        if not self._player.may_run:
            self._would_run.update(dict.fromkeys(self._player.would_run(run)))
        self._notes.add(found)
        if finding == "still_good":
            return
        cause, fingerprint = _cause_of(found)
        if (finding, cause, fingerprint) not in self._causes and len(self._causes) >= _MOST_CAUSES:
            cause, fingerprint = "other causes", None
        group = self._causes.get((finding, cause, fingerprint)) or VerifiedCause(
            finding=finding, cause=cause, fingerprint=fingerprint, count=0, runs=()
        )
        runs = group.runs
        if len(runs) < _RUNS_KEPT:
            shown, reason = quoted(run.input, 200), shortened(found.reason, 600)
            runs += (VerifiedRun(run_id=run.id, input=shown, reason=reason),)
        self._causes[finding, cause, fingerprint] = replace(group, count=group.count + 1, runs=runs)

    def verification(self, allow_unchecked: int) -> Verification:
        causes = sorted(
            self._causes.values(),
            key=lambda group: (FINDINGS.index(group.finding), -group.count, group.cause),
        )
        if self._player.may_run:
            notes = (*self._notes_on_specs, *self._notes.sentences())
        else:
            notes = (as_sentence(refusal_to_run(self._would_run)),)
        counts: dict[str, int] = {finding: self.counts[finding] for finding in FINDINGS}
        found = Verification(passed=False, **counts, causes=tuple(causes), notes=notes)
        return concluded(found, self._unreadable, allow_unchecked)


def concluded(found: Verification, unreadable: int, allow_unchecked: int) -> Verification:
    """Return `found` with `passed` set, and with the unreadable records counted as unchecked."""
    notes = found.notes
    if unreadable:
        notes += (f"{counted(unreadable, 'record')} could not be read, and may have failed.",)
    unchecked = found.unchecked + unreadable
    has_failures = found.newly_broken or found.still_failing or found.changed
    passed = not has_failures and found.fixed + found.still_good > 0
    return replace(
        found, passed=passed and unchecked <= allow_unchecked, unchecked=unchecked, notes=notes
    )


def as_sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."


def _cause_of(found: Recheck) -> tuple[str, str | None]:
    """Return the heading that a run is listed under, and its fingerprint if it has one."""
    if found.finding == "changed":
        return found.changes[0].recorded.label, None
    verdict = found.before
    if found.finding != "unchecked" and found.today and found.today.status in FAILED:
        verdict = found.today
    fingerprint = verdict.fingerprint
    if fingerprint is None:
        return "not known to be bad", None
    return str(key_of(verdict)), fingerprint


class _Notes:
    """Gathers what is said below the counts: what a finding rests on, and what to do next."""

    def __init__(self, repairs: Sequence[Repair]) -> None:
        self._untried = {id(repair): repair for repair in repairs}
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
        self._fixed_by_a_block.update({_step_and_rule(block, today) for block in blocks})
        texts = {call.recorded.label: call.text for call in found.changes if call.kind != "blocked"}
        for name, text in texts.items():
            count, first = self._changed_by_a_fix.get(name, (0, text))
            self._changed_by_a_fix[name] = count + 1, first

    def sentences(self) -> Iterator[str]:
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
