"""The one table of evidence methods: what the rule, the scores and the cases make of a check."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from culpable._model.evidence import Check


@dataclass(frozen=True, kw_only=True, eq=False)
class Traits:
    """How the checks of one method are weighed, scored and kept."""

    subject: Literal["step", "handoff", "steps", "run"]
    """What it speaks of: one step's own work, what another received, several steps, or the run."""
    rank: int | None = None
    """Of several charges against one step, the lowest leads. With `None` it accuses nobody."""
    option: str | None = None
    """The argument of `agent` or `Monitor` that asks for it. Only such checks cover a result."""
    built_in: bool = False
    """It needs no option, and finds fault with the step that it names."""
    is_sign: bool = False
    """It warns. In a bad run that nothing else explains, it may earn the cause."""
    of_replay: bool = False
    is_error: bool = False
    """The work was not done, so a fallback recovers it, and it had no effect."""
    tripped: bool = False
    """Its consumer failed on the value, so whatever mends or excuses that failure does for both."""
    recoverable: bool = True
    """If not, it is only reported where nothing later mended it."""
    always_heard: bool = False
    """It reports something that went missing, which no edge can show."""
    may_end_run: bool = False
    """A run that died in no step may have died of it."""
    harms_by_acting: bool = False
    """If the accused may have acted on the world, it matters although the result never saw it."""
    clears_signs: bool = False
    """A pass says that a judge examined the step, so no sign on that step is the cause."""
    rediagnosis: Literal["keep", "drop", "keep if answered", "keep without a judge"] = "keep"
    """What a second diagnosis does with it. Given a spec, it drops a check made by code."""


ACCEPTS = Traits(subject="handoff", rank=1, option="accepts")
RETURNS = Traits(subject="step", rank=1, option="returns")
NEEDS = Traits(subject="handoff", rank=7, option="needs", rediagnosis="keep without a judge")
REQUIRES = Traits(subject="step", rank=1, always_heard=True)
"""It names whoever asked for the blocked step. A pass says nothing of any output."""
RETRY = Traits(subject="steps")
OUTCOME = Traits(subject="run", option="outcome")
_ERROR = Traits(subject="step", rank=3, built_in=True, is_error=True, may_end_run=True)
TOOL_ERROR = replace(_ERROR, rediagnosis="drop")
_TRIPPED = Traits(subject="handoff", rank=7, built_in=True, tripped=True, may_end_run=True)
_SIGN = Traits(subject="step", rank=10, is_sign=True, rediagnosis="drop")
TOOL_ERROR_SIGN = replace(_SIGN, is_error=True)
_HINT = replace(_SIGN, rank=None)
_ERROR_HINT = replace(_HINT, is_error=True)
QUOTED = replace(_HINT)
"""The step introduced or dropped a value that the user's comment quotes."""
USUAL = replace(_HINT)
"""The step's agent often shows the sign of this category in the store's recent runs."""
_MISTAKE = Traits(
    subject="steps",
    rank=8,
    built_in=True,
    recoverable=False,
    harms_by_acting=True,
    rediagnosis="keep if answered",
)
SLIP = Traits(subject="step", rank=11, is_sign=True, rediagnosis="keep if answered")
_REVIEW = Traits(subject="run", rediagnosis="keep if answered")
REVIEW_NAME = "review"
FAILURE_REVIEW_NAME = "review of a bad run"
"""The judge was told that the run went wrong, and looked for the cause."""

_BY_METHOD = {
    "lost": Traits(subject="step", rank=0, built_in=True, always_heard=True),
    "contract": ACCEPTS,
    "fault": Traits(subject="step", rank=2, built_in=True, may_end_run=True, rediagnosis="drop"),
    "error": _ERROR,
    "loop": Traits(
        subject="steps",
        rank=4,
        built_in=True,
        recoverable=False,
        may_end_run=True,
        rediagnosis="drop",
    ),
    "check": Traits(subject="step", rank=5, option="checks"),
    "requires": REQUIRES,
    "retry": RETRY,
    "rubric": Traits(subject="step", rank=6, option="rubric", rediagnosis="keep without a judge"),
    "handoff": Traits(subject="handoff", rank=7, rediagnosis="keep if answered"),
    "trajectory": replace(_MISTAKE, clears_signs=True),  # Only in runs that release 0.2 stored.
    "review": _MISTAKE,
    # Replays speak of the code as it was when they ran.
    "repair": Traits(subject="steps", rank=9, of_replay=True, rediagnosis="drop"),
    "control": Traits(subject="run", of_replay=True, rediagnosis="drop"),
    "sign": _SIGN,
    "hint": _HINT,
    "outcome": OUTCOME,
    "recording": Traits(subject="run"),
}
# Users name only their `checks`. The names under every other method are ours, and are stored.
_BY_NAME = {
    ("contract", "returns"): RETURNS,
    ("handoff", "needs"): NEEDS,
    ("review", REVIEW_NAME): _REVIEW,
    ("review", FAILURE_REVIEW_NAME): _REVIEW,
    ("review", "slip"): SLIP,
    # A second diagnosis does not read the run again, so this gap has to stay.
    ("review", "quotations"): Traits(subject="run"),
    ("error", "arguments"): replace(_ERROR, subject="handoff"),
    ("error", "tool_error"): TOOL_ERROR,
    ("error", "unusable_value"): _TRIPPED,
    ("error", "wrong_argument"): replace(_TRIPPED, rediagnosis="drop"),
    ("sign", "tool_error"): TOOL_ERROR_SIGN,
    ("sign", "lost_item"): TOOL_ERROR_SIGN,
    ("hint", "quoted"): QUOTED,
    ("hint", "usual"): USUAL,
    ("hint", "tool_error"): _ERROR_HINT,
    ("hint", "lost_item"): _ERROR_HINT,
    # Only an adapter can see these, so a second diagnosis would not find them again.
    ("sign", "tool_result"): replace(TOOL_ERROR_SIGN, rediagnosis="keep"),
    ("sign", "caught_error"): replace(TOOL_ERROR_SIGN, rediagnosis="keep"),
    ("hint", "caught_error"): replace(_ERROR_HINT, rediagnosis="keep"),
    ("sign", "invalid_state"): replace(_SIGN, rediagnosis="keep"),
    ("sign", "undeclared_argument"): replace(_SIGN, rediagnosis="keep"),
    ("hint", "undeclared_argument"): replace(_HINT, rediagnosis="keep"),
    ("hint", "tool_result"): replace(_HINT, rediagnosis="keep"),
    ("hint", "invalid_state"): replace(_HINT, rediagnosis="keep"),
}


def traits_of(check: Check) -> Traits:
    """Return the row of the table for a check: by its method and name, or else its method."""
    return _BY_NAME.get((check.method, check.name)) or _BY_METHOD[check.method]


def outcome_status(checks: Iterable[Check]) -> str | None:
    """Return the status of the outcome check, if there is one."""
    return next((check.status for check in checks if check.method == "outcome"), None)


def finished_review(checks: Iterable[Check]) -> Check | None:
    """Return the check which says that a judge has read the whole run, if there is one."""
    for check in checks:
        if check.method == "review" and check.answered and traits_of(check) is _REVIEW:
            return check
    return None


def passed_review(checks: Iterable[Check]) -> bool:
    """Whether a judge has read the whole run, and left no harm found or in doubt."""
    reviewed = [check for check in checks if check.method == "review"]
    if finished_review(reviewed) is None:
        return False
    return all(check.status == "pass" or traits_of(check) is SLIP for check in reviewed)
