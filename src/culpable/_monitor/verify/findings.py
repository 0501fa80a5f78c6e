"""What a rerun proves, given its verdict and that of the recorded run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from culpable._attribution.rule import decide
from culpable._model import Check, Step, Verdict
from culpable._model.cause import FAILED
from culpable._model.graph.order import ancestors
from culpable._model.methods import OUTCOME, finished_review, outcome_status, traits_of
from culpable._model.run import names_of_step
from culpable._model.signals import complaint_in
from culpable._model.text import shortened
from culpable._model.verification import Finding
from culpable._model.workers import label_at
from culpable._replay.blame import accused_steps
from culpable._replay.differences import ChangedCall, blocks_in
from culpable._replay.steering import ReplayLog

NO_OUTCOME = "so the monitor must have an outcome check"
_NOTHING_CHECKS = "nothing checks its result, such as an outcome or a check on the last step"
_CHANGES_SHOWN = 3


class Recheck(NamedTuple):
    """What became of one recorded run on today's code."""

    finding: Finding
    reason: str
    before: Verdict
    """The recorded verdict, or one by today's standards where those find what it could not."""
    today: Verdict | None = None
    log: ReplayLog | None = None
    changes: Sequence[ChangedCall] = ()
    """The actions that today's run asked for differently."""
    is_only_unchanged: bool = False
    """It is `still_good` only because it did just what it did before. Nothing checked it."""


@dataclass(frozen=True)
class Rerun:
    """A recorded verdict beside that of its finished rerun."""

    before: Verdict
    today: Verdict
    log: ReplayLog
    changes: list[ChangedCall]
    """The calls of actions that are known to differ."""
    doubt: str | None
    """Why there is no telling whether the other calls of actions are the same."""
    is_unchanged: bool
    """Its result and its calls of all tools are as recorded."""

    def gives(self, finding: Finding, reason: str = "") -> Recheck:
        return Recheck(finding, reason, self.before, self.today, self.log, self.changes)


def of_stopped_run(before: Verdict, log: ReplayLog, changes: list[ChangedCall]) -> Recheck:
    """Return the finding on a rerun that could not go on. What it had asked for still counts."""
    made = [change for change in changes if change.kind != "dropped"]
    if made and before.status not in FAILED and not log.missing:
        return Recheck("changed", _told(made), before, None, log, made)
    return Recheck("unchecked", with_changes(str(log.stopped), made), before, None, log)


def of_failing_run(rerun: Rerun) -> Recheck:
    """Return the finding on a rerun that fails, which may be the fault of what was held back."""
    today, changes = rerun.today, rerun.changes
    reason = with_changes(why_bad(today), changes)
    was_bad = rerun.before.status in FAILED
    if changes and not was_bad:
        return rerun.gives("newly_broken", reason)
    unanswered = [
        check for check in today.checks if check.method == "review" and not check.answered
    ]
    if unanswered and block_at_fault(today) and not today.secondary:
        # A block is harmless if the review passes the run, which we do not know.
        return rerun.gives("unchecked", with_changes(unanswered[0].reason, changes))
    held = _held_back_cause(today, rerun.log)
    if changes and (held or any(_may_have_misled(change, today) for change in changes)):
        doubt = f"with the recorded answer to that, {why_bad(today)}"
        return rerun.gives("changed", f"{_told(changes)}; {doubt}")
    if held:
        return rerun.gives(
            "unchecked",
            f"its cause is a step that was held back, {held.label}: "
            f"{shortened(why_bad(today), 220)}; stand in for it with "
            "Repair.function or, if it only reads, give it effects=False so that it runs",
        )
    if rerun.doubt:
        return rerun.gives("unchecked", rerun.doubt)
    return rerun.gives("still_failing" if was_bad else "newly_broken", reason)


def of_good_run(rerun: Rerun) -> Recheck:
    """Return the finding on a run that was not bad, and in which nothing fails today."""
    if rerun.changes:
        return rerun.gives("changed", _told(rerun.changes))
    if rerun.doubt:
        return rerun.gives("unchecked", rerun.doubt)
    if rerun.today.gaps:
        return rerun.gives("unchecked", str(rerun.today.gaps[0]))
    if rerun.today.status == "passed":
        return rerun.gives("still_good")
    if rerun.is_unchanged:
        return rerun.gives("still_good", _NOTHING_CHECKS)._replace(is_only_unchanged=True)
    return rerun.gives("unchecked", f"it has changed, and {_NOTHING_CHECKS}")


def of_bad_run(rerun: Rerun) -> Recheck | None:
    """Return the finding on a run that was bad, and in which nothing fails today.

    Return `None` if only its user found it bad, since the two verdicts cannot settle that.
    """
    before, today = rerun.before, rerun.today
    unrelated = [change for change in rerun.changes if not _may_be_the_fix(change, before)]
    if unrelated:
        return rerun.gives("changed", _told(unrelated))._replace(changes=unrelated)
    if today.gaps:
        return rerun.gives("unchecked", str(today.gaps[0]))
    by_code = decide(before.run, list(filter(_needs_no_complaint, before.run.checks)))
    if by_code.status not in FAILED and complaint_in(before.run.signals):
        return None
    # Whatever showed the failure must still be looking, or passing means nothing.
    doubt = _no_longer_looked_for(by_code if by_code.cause else before, today)
    if doubt:
        return rerun.gives("unchecked", with_changes(doubt, rerun.changes))
    return rerun.gives("fixed", with_changes(why_bad(before), rerun.changes))


def _may_be_the_fix(change: ChangedCall, before: Verdict) -> bool:
    """Whether mending the recorded cause could have changed this call."""
    if change.kind == "repeated":
        return False
    accused = accused_steps(before)
    if not accused or any(step is None or step <= change.recorded.index for step in accused):
        return True
    # A judge may quote the reply in which an agent told of the action, and not the call.
    caller = change.recorded.parent
    if change.kind != "blocked" or caller is None:
        return False
    workers = {label_at(before.run, step) for step in accused if step is not None}
    return label_at(before.run, caller) in workers


def _may_have_misled(change: ChangedCall, today: Verdict) -> bool:
    """Whether today's failure may come of a tool's answer to other arguments.

    A tool that is not marked may be a lookup, whose recorded answer is then the wrong one.
    """
    if change.today is None or change.today.effects or change.recorded.effects:
        return False
    return today.cause is None or (today.cause.step or 0) > change.today.index


def _told(changes: Sequence[ChangedCall]) -> str:
    texts = [change.text for change in changes[:_CHANGES_SHOWN]]
    if len(changes) > _CHANGES_SHOWN:
        texts.append(f"and {len(changes) - _CHANGES_SHOWN:,} more")
    return "; ".join(texts)


def with_changes(reason: str, changes: Sequence[ChangedCall]) -> str:
    if not changes:
        return reason
    return f"{shortened(reason, 220)}; {_told(changes)}"


def why_bad(verdict: Verdict) -> str:
    return (verdict.cause and verdict.cause.reason) or verdict.symptom or "it failed"


def _was_read(verdict: Verdict) -> bool:
    """Whether a judge has read the run as a whole."""
    if finished_review(verdict.checks):
        return True
    return any(check.method == "outcome" and check.source == "model" for check in verdict.checks)


def _needs_no_complaint(check: Check) -> bool:
    """Whether a check would accuse even in a run that nobody had called bad."""
    traits = traits_of(check)
    return bool(traits.option) or (traits.built_in and check.source == "code")


def block_at_fault(verdict: Verdict) -> Check | None:
    """Return the failed precondition that is a verdict's cause, if one is."""
    cause = verdict.cause
    for check in blocks_in(verdict.run).values():
        if cause and (check.step, check.reason) == (cause.step, cause.reason):
            return check
    return None


def _held_back_cause(today: Verdict, log: ReplayLog) -> Step | None:
    if today.cause is None or today.cause.step is None or block_at_fault(today):
        return None
    index = today.cause.step
    steps = (today.run.steps[index], *ancestors(today.run, index))
    return next((step for step in steps if step.index in log.withheld), None)


def _no_longer_looked_for(before: Verdict, today: Verdict) -> str | None:
    """Return what found the recorded failure, if today's run was not held to it."""
    if outcome_status(before.checks) == "fail" and outcome_status(today.checks) is None:
        return f"it failed its outcome check, {NO_OUTCOME}"
    accused = accused_steps(before)
    for check in before.checks:
        if check.status != "fail" or check.step not in accused:
            continue
        traits, holder = traits_of(check), holder_of(check)
        if check.source == "model" and traits.built_in and not _was_read(today):
            return "a judge found the failure, so the monitor must have one that reviews each run"
        if traits is OUTCOME or not traits.option or holder is None:
            continue
        label = before.run.steps[holder].label
        heirs = [step for step in today.run.steps if label in names_of_step(step)]
        if not heirs:  # The run now goes another way, and stands on the checks along that.
            if today.status != "passed":
                return _NOTHING_CHECKS
            continue
        then = _names_of_checks(before, holder, traits.option)
        now = _names_of_checks(today, heirs[-1].index, traits.option)
        # A contract gives a check for each producer that broke it, and a check may be renamed.
        is_fewer = traits.option == "checks" and now[check.name] < then[check.name]
        if not now or (is_fewer and not now - then):
            return f"the check that found the failure is gone: {check.name}, of {label}"
    return None


def _names_of_checks(verdict: Verdict, holder: int, option: str) -> Counter[str]:
    """Count the checks that one option of one step's spec asked for, by name."""
    return Counter(
        check.name
        for check in verdict.checks
        if holder_of(check) == holder and traits_of(check).option == option
    )


def holder_of(check: Check) -> int | None:
    """Return the step whose spec asked for a check."""
    return check.step if check.consumer_step is None else check.consumer_step
