"""Every failure in a run: who is accused, what replays make of that, and how a verdict gives it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from culpable._model import Cause, Check, Run, Step, evolve
from culpable._model.cause import Basis, Excuse
from culpable._model.graph.order import ancestors
from culpable._model.methods import ACCEPTS, RETURNS, traits_of
from culpable._model.run import is_tool, names_of_step, raised_by
from culpable._model.text import kind_of_error
from culpable._model.values.guardrails import tripped_guardrail
from culpable._model.workers import declared_at, parties_at

SOURCES = ("replay", "code", "model")
"""Where evidence comes from, the strongest first."""

_BASES: dict[str, Basis] = {"replay": "replayed", "code": "observed", "model": "judged"}
_CATEGORIES_OF_REPAIRS = {
    "output": "wrong_output",
    "evidence": "wrong_evidence",
    "route": "wrong_route",
    "remove": "harmful_step",
}


class Nominee(NamedTuple):
    """A failure, with what the rule has found out about it so far."""

    check: Check
    excuse: Excuse | None = None
    """Why it is a bystander."""
    note: str = ""
    """The same in words."""
    confirmed: Check | None = None
    """The repair of it that mended the run."""

    @property
    def is_sign(self) -> bool:
        """Whether it is only a sign. One that a repair has confirmed is more than that."""
        return traits_of(self.check).is_sign and not self.confirmed

    @property
    def source(self) -> str:
        """The strongest source of evidence against it."""
        if self.confirmed is None:
            return self.check.source
        return min(self.check.source, self.confirmed.source, key=SOURCES.index)

    @property
    def party(self) -> int | str | None:
        """The accused step or, where no step is accused, the name of the consumer."""
        if self.check.step is None:
            return self.check.consumer
        return self.check.step


def nominate(run: Run, checks: Sequence[Check]) -> list[Nominee]:
    """Return every failed check that accuses somebody, and every step's own exception."""
    failed = []
    only_signs = set()
    for check in checks:
        if check.status != "fail":
            continue
        if traits_of(check).rank is not None:
            failed.append(check)
        if _makes_an_exception_a_sign(check):
            only_signs.add(check.step)
    if failed:
        failed = _without_wrong_tripwires(failed, run)
    for step in run.steps:
        if step.error is not None and raised_by(step) is not None and step.index not in only_signs:
            failed.append(_check_of_error(step, step.error))
    return [Nominee(check) for check in failed]


def others_than(nominee: Nominee, nominees: Sequence[Nominee]) -> list[Nominee]:
    """Return the nominees that accuse somebody other than this one does."""
    return [each for each in nominees if each.party != nominee.party]


def _makes_an_exception_a_sign(check: Check) -> bool:
    """Return whether a detector has found a step's exception to be no more than a sign."""
    traits = traits_of(check)
    return traits.is_sign and traits.is_error and check.name != "tool_result"


def _check_of_error(step: Step, error: str) -> Check:
    return Check(
        name="error",
        status="fail",
        step=step.index,
        method="error",
        category=kind_of_error(error),
        reason=error,
    )


def _without_wrong_tripwires(failed: list[Check], run: Run) -> list[Check]:
    """A guardrail's tripwire is no evidence if the guardrail was itself wrong to trip."""

    def accused_guardrail(check: Check) -> str | None:
        if check.step is not None and tripped_guardrail(run.steps[check.step]):
            return run.steps[check.step].agent
        return None

    wrong = {accused_guardrail(check) for check in failed if not traits_of(check).is_sign}
    kept = []
    for check in failed:
        is_wrong_tripwire = check.method == "check" and check.name in wrong
        if not is_wrong_tripwire or accused_guardrail(check):
            kept.append(check)
    return kept


def after_replays(nominees: Sequence[Nominee], run: Run, checks: Sequence[Check]) -> list[Nominee]:
    """Return the nominees after the replays have had their say.

    A step whose repair mended the run is confirmed, and nominated if it was not yet. If there is
    such a step, those whose repair did not help are cleared.
    """
    charged = [each for each in nominees if each.check.method != "repair"]
    repairs = [check for check in checks if _is_telling_repair(check, run)]
    if not repairs:
        return charged

    # A repair's check fails if it mended the run. One that no replay made is a judge's opinion.
    replayed = [repair for repair in repairs if repair.source == "replay"]
    futile = {repair.step: repair for repair in replayed if repair.status == "pass"}
    confirmed: dict[int | None, Check] = {}
    for repair in replayed:
        if repair.status == "fail":
            confirmed.setdefault(repair.step, repair)
    believed = (each for each in repairs if each.status == "fail" and each.step not in futile)
    mending = {repair.step: repair for repair in believed} | confirmed

    def after_test(nominee: Nominee) -> Nominee:
        step = nominee.check.step
        if step in confirmed:  # A replay outweighs an excuse. A judge's opinion does not.
            return nominee._replace(confirmed=confirmed[step], excuse=None, note="")
        if confirmed and step in futile and not nominee.excuse:
            return nominee._replace(excuse="replay", note=futile[step].reason)
        return nominee._replace(confirmed=mending.get(step))

    accused = {each.check.step for each in charged}
    newly_accused = [_accusation(repair) for step, repair in mending.items() if step not in accused]
    return [after_test(nominee) for nominee in charged] + newly_accused


def last_writers(run: Run) -> set[int]:
    """Return the last step to write the result, those around it, and those that it only copied."""
    if not run.output_from:
        return set()
    last = run.steps[max(run.output_from)]
    writers = {last.index, *(step.index for step in ancestors(run, last.index))}
    if last.output:
        copies = (step for step in run.steps if step.parent in writers and step.kind != "tool")
        writers.update(step.index for step in copies if step.output == last.output)
    return writers


def _is_telling_repair(check: Check, run: Run) -> bool:
    """Return whether a check is a repair that shows something about its step."""
    if check.method != "repair" or not check.answered:
        return False
    # Replacing the output of the step that wrote the result would mend any run.
    return check.category != "output" or check.step not in last_writers(run)


def _accusation(repair: Check) -> Nominee:
    return Nominee(
        evolve(repair, category=_CATEGORIES_OF_REPAIRS.get(repair.category or "", "repair"))
    )


def cause_of(nominee: Nominee, run: Run) -> Cause:
    """Return a nominee as a verdict gives it. It names the worker, and points at the exact step."""
    check, confirmed = nominee.check, nominee.confirmed
    parties = parties_at(run, check.step, check.consumer_step, check.consumer)
    related, note = check.related, nominee.note
    if confirmed:
        related = related or confirmed.related
        if confirmed is not check:
            note = note or confirmed.reason
    return Cause(
        kind=_kind_of(check),
        agent=parties.agent,
        consumer=parties.consumer,
        step=check.step,
        category=check.category or check.name,
        reason=check.reason,
        basis=_BASES[nominee.source],
        problems=check.problems,
        related=related,
        evidence=check.evidence,
        rule=check.rule,
        source=declared_at(run, check.step, "source") or _source_of_wrong_call(check, run),
        advice=check.advice,
        excuse=nominee.excuse,
        note=note,
        owner=parties.owner,
        consumer_owner=parties.consumer_owner,
    )


def _source_of_wrong_call(check: Check, run: Run) -> str | None:
    """Return where the tool is that a model called wrongly, for an agent with no function."""
    if check.step is None or run.steps[check.step].kind != "model":
        return None
    if check.consumer_step is not None and is_tool(run.steps[check.consumer_step]):
        return run.steps[check.consumer_step].source
    if check.method != "review":
        return None

    from culpable._evidence.review.mistakes import tool_accused_by  # Most programs have no judge.

    name = tool_accused_by(check, run.steps[check.step])
    later = run.steps[check.step :]
    sources = {step.source for step in later if is_tool(step) and name in names_of_step(step)}
    if len(sources) != 1:
        return None  # It never ran, or two tools have that name.
    return sources.pop()


def _kind_of(check: Check) -> Literal["step", "handoff", "input"]:
    if check.step is None:
        # An edit that no step was seen to make is a broken handoff from nobody that we can name.
        return "handoff" if check.assumed else "input"
    if check.consumer is not None or traits_of(check) in (ACCEPTS, RETURNS):
        return "handoff"
    return "step"
