"""What became of recorded runs on today's code."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, TypeAlias, get_args

from culpable._model.record import Record
from culpable._model.text import counted, one_line, shortened

Finding: TypeAlias = Literal[
    "newly_broken", "still_failing", "changed", "unchecked", "fixed", "still_good"
]

FINDINGS: tuple[Finding, ...] = get_args(Finding)
_HEADINGS = {
    "newly_broken": "newly broken",
    "still_failing": "still failing",
    "changed": "with other actions",
    "unchecked": "could not be checked",
    "fixed": "fixed",
    "still_good": "still good",
}
_GROUPS_SHOWN = 10
_RUNS_SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class VerifiedRun(Record):
    """One recorded run, and the reason for its finding."""

    run_id: str
    input: str
    """The start of its input, as text."""
    reason: str
    """Why it fails today, or why there is no telling. Of a fixed run, why it had failed."""


@dataclass(frozen=True, kw_only=True)
class VerifiedCause(Record):
    """The runs with one finding and one cause: today's if they fail, or else the recorded one."""

    finding: Finding
    cause: str
    fingerprint: str | None
    """`None` for changed runs, and for good runs that could not be checked."""
    count: int
    runs: tuple[VerifiedRun, ...]
    """The first of them."""


@dataclass(frozen=True, kw_only=True)
class Verification(Record):
    """How many recorded runs today's code fixes, still fails, breaks and keeps good."""

    passed: bool
    """Some run was checked, none is newly broken, still failing or changed, and no more are
    unchecked than was allowed."""
    fixed: int
    still_failing: int
    newly_broken: int
    still_good: int
    unchecked: int
    changed: int = 0
    """Runs that now ask for other actions than they did, where no check says if that is right."""
    causes: tuple[VerifiedCause, ...]
    """The worst finding first, and within each the commonest cause."""
    notes: tuple[str, ...]
    """What the counts do not cover."""

    def __bool__(self) -> bool:
        """So that `assert monitor.verify(...)` can fail."""
        return self.passed

    def __str__(self) -> str:
        return "\n".join(map(one_line, self._lines()))

    def _lines(self) -> Iterator[str]:
        counts = {finding: getattr(self, finding) for finding in FINDINGS}
        told = ", ".join(f"{count:,} {_HEADINGS[name]}" for name, count in counts.items() if count)
        yield f"{counted(sum(counts.values()), 'run')}: {told or 'nothing to verify'}."
        for finding in FINDINGS:
            groups = [group for group in self.causes if group.finding == finding]
            if groups:
                yield from ("", _HEADINGS[finding].upper())
            for group in groups[:_GROUPS_SHOWN]:
                yield from _described(group)
            rest = groups[_GROUPS_SHOWN:]
            if rest:
                runs = counted(sum(group.count for group in rest), "run")
                yield f"  and {counted(len(rest), 'more cause')} in {runs}"
        if self.notes:
            yield from ("", *self.notes)


def _described(group: VerifiedCause) -> Iterator[str]:
    mark = f" [{group.fingerprint}]" if group.fingerprint not in (None, group.cause) else ""
    yield f"  {group.count:,}  {group.cause}{mark}"
    if group.finding == "fixed":
        return
    indent = " " * len(f"  {group.count:,}  ")
    shown = sorted(group.runs[:_RUNS_SHOWN], key=lambda run: run.reason)
    for reason, runs in groupby(shown, key=lambda run: run.reason):
        yield indent + reason
        for run in runs:
            yield f"{indent}  {run.run_id}  {shortened(run.input, 70)}"
    if group.count > _RUNS_SHOWN:
        yield f"{indent}and {group.count - _RUNS_SHOWN:,} more"
