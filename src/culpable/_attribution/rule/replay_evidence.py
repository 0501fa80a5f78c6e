"""What replays add to, and take from, the nominees."""

from collections.abc import Sequence

from culpable._attribution.rule.nominees import Nominee
from culpable._model import Check, Run, evolve
from culpable._model.graph.order import ancestors

_CATEGORIES = {
    "output": "wrong_output",
    "evidence": "wrong_evidence",
    "route": "wrong_route",
    "remove": "harmful_step",
}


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
    return Nominee(evolve(repair, category=_CATEGORIES.get(repair.category or "", "repair")))
