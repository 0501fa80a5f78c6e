"""What replays add to, and take from, the nominees."""

from collections.abc import Sequence

from culpable._decide.nominees import Nominee
from culpable._graph.order import ancestors
from culpable._model import Check, Run, evolve

_CATEGORIES = {
    "output": "wrong_output",
    "evidence": "wrong_evidence",
    "route": "wrong_route",
    "remove": "harmful_step",
}


def tested(nominees: Sequence[Nominee], run: Run, checks: Sequence[Check]) -> list[Nominee]:
    """Confirms each step whose repair mended the run, and then clears those whose did not."""
    charged = [each for each in nominees if each.check.method != "repair"]
    repairs = [c for c in checks if c.method == "repair" and c.answered and _proves(c, run)]
    if not repairs:
        return charged
    replayed = [check for check in repairs if check.source == "replay"]
    failed = {check.step: check for check in replayed if check.status == "pass"}
    confirmed = {check.step: check for check in reversed(replayed) if check.status == "fail"}
    believed = {c.step: c for c in repairs if c.status == "fail" and c.step not in failed}
    mending = believed | confirmed

    def after_test(nominee: Nominee) -> Nominee:
        step = nominee.check.step
        if step in confirmed:  # A replay outweighs an excuse. A judge's opinion does not.
            return nominee._replace(confirmed=confirmed[step], excuse=None, note="")
        if confirmed and step in failed and not nominee.excuse:
            return nominee._replace(excuse="replay", note=failed[step].reason)
        return nominee._replace(confirmed=mending.get(step))

    accused = {each.check.step for each in charged}
    found = [_accusation(check) for step, check in mending.items() if step not in accused]
    return [after_test(nominee) for nominee in charged] + found


def last_writers(run: Run) -> set[int]:
    """The last step to write the result, those around it, and those whose output it only copied."""
    if not run.output_from:
        return set()
    last = run.steps[max(run.output_from)]
    writers = {last.index, *(step.index for step in ancestors(run, last.index))}
    if last.output:
        copies = (step for step in run.steps if step.parent in writers and step.kind != "tool")
        writers.update(step.index for step in copies if step.output == last.output)
    return writers


def _proves(repair: Check, run: Run) -> bool:
    """Replacing the output of the step that wrote the result would mend any run."""
    return repair.category != "output" or repair.step not in last_writers(run)


def _accusation(repair: Check) -> Nominee:
    return Nominee(evolve(repair, category=_CATEGORIES.get(repair.category or "", "repair")))
