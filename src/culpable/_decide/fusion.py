"""What replays add to, and take from, the nominees."""

from collections.abc import Sequence

from culpable._decide.nominees import Nominee
from culpable._model import Check, Run


def tested(nominees: Sequence[Nominee], run: Run, checks: Sequence[Check]) -> list[Nominee]:
    """Confirms each step whose repair mended the run, and then clears those whose did not."""
    repairs = [c for c in checks if c.method == "repair" and c.answered and proves(c, run)]
    mending = {c.step: c for c in repairs if c.status == "fail" and c.source == "model"}
    mending |= {c.step: c for c in repairs if c.status == "fail" and c.source == "replay"}
    worked = any(check.source == "replay" for check in mending.values())
    futile = {c.step: c for c in repairs if c.status == "pass" and c.source == "replay" and worked}

    def after_test(nominee: Nominee) -> Nominee:
        step = nominee.check.step
        if repair := mending.get(step):
            # A replay outweighs an excuse. A judge's opinion of a repair does not.
            cleared = None if repair.source == "replay" else nominee.cleared
            return nominee._replace(confirmed=repair, cleared=cleared)
        if step in futile and not nominee.cleared:
            return nominee._replace(cleared=futile[step].reason)
        return nominee

    charged = [each for each in nominees if each.check.method != "repair"]
    accused = {each.check.step for each in charged}
    found = [Nominee(check) for step, check in mending.items() if step not in accused]
    return [after_test(nominee) for nominee in charged + found]


def proves(repair: Check, run: Run) -> bool:
    """Replacing the output of the step that wrote the result would mend any run."""
    repaired = {repair.step, *repair.related}
    return repair.category != "output" or repaired.isdisjoint(run.output_from)
