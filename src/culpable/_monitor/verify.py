"""Many recorded inputs on today's code, counted by cause as they go."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from culpable._async import Batch, Plan, off_loop, run_async
from culpable._graph.fingerprints import FAILED, fingerprint_in, key_of
from culpable._model import Run, Verdict
from culpable._model.errors import InputError
from culpable._model.run import names_of_step
from culpable._model.verdict import run_in
from culpable._model.verification import (
    FINDINGS,
    Finding,
    Verification,
    VerifiedCause,
    VerifiedRun,
)
from culpable._monitor.config import MonitorConfig
from culpable._monitor.recheck import NOTHING_CHECKS, Recheck, Rechecker, has_same_result
from culpable._recording.callee import decorated_names, describe
from culpable._replay.declaration import refusal_to_run
from culpable._replay.repair import BoundRepair, Repair, steps_named
from culpable._replay.target import owner_of
from culpable._scores import found_in, verdicts_of
from culpable._spec import Spec, specs_of
from culpable._text import counted, quoted, shortened, unknown_name

OnProgress = Callable[[int, int | None], object]

_RUNS_KEPT = 20
_MOST_CAUSES = 1000
_OTHER = "other causes"


def verify(
    config: MonitorConfig,
    runs: object,
    pipeline: object,
    repairs: Iterable[Repair] | Repair,
    limit: int | None,
    repeats: int,
    concurrency: int,
    on_progress: OnProgress | None,
) -> Plan[Verification]:
    for name, number in (("limit", limit), ("repeats", repeats), ("concurrency", concurrency)):
        if not ((name == "limit" and number is None) or (type(number) is int and number > 0)):
            raise InputError(f"{name} must be a whole number, 1 or more, not {number!r}")
    graph = owner_of(pipeline)
    agents = specs_of(graph) if hasattr(type(graph), "__culpable_specs__") else {}
    rechecker = Rechecker(config, pipeline, agents, config.strict)
    given = [repairs] if isinstance(repairs, Repair) else list(repairs)
    known = {*agents, *decorated_names()}
    total = None
    if _can_be_read_twice(runs) and (on_progress or given):
        total = 0
        for each in map(run_in, islice(found_in([runs]), limit)):
            total += 1
            known.update(each.agents, *map(names_of_step, each.steps))
    for repair in given:
        _require_by_name(repair, None if total is None else known)
    needs_input = not agents and describe(pipeline)[1].lone is not None
    job = _Job(rechecker, given, repeats, needs_input, on_progress, total)
    # A store that is in use grows meanwhile.
    job.waiting = verdicts_of(islice(found_in([runs]), limit if total is None else total))
    job.tell()
    for result in (yield Batch([job.work] * concurrency, concurrency)):
        if isinstance(result, BaseException):
            raise result
    return job.verification()


def _can_be_read_twice(runs: object) -> bool:
    if isinstance(runs, list | tuple):
        return all(map(_can_be_read_twice, runs))
    if isinstance(runs, str | os.PathLike):
        return os.path.isfile(runs) or os.path.isdir(runs) or "://" in os.fspath(runs)
    return not isinstance(runs, Iterator)


def _require_by_name(repair: object, known: set[str] | None) -> None:
    if not isinstance(repair, Repair):
        raise TypeError(f"repairs takes Repair records, not a {type(repair).__name__}")
    if not isinstance(repair.agent, str):
        raise InputError("A repair for many runs takes an agent's name, not a step's index")
    if known is not None and repair.agent not in known:
        raise InputError(shortened(unknown_name("agent", repair.agent, known, "to repair"), 600))


@dataclass
class _Group:
    count: int = 0
    runs: list[VerifiedRun] = field(default_factory=list)


@dataclass
class _Job:
    """The runs that wait, and the counts so far. Any number of workers share it on one loop."""

    rechecker: Rechecker
    repairs: Sequence[Repair]
    repeats: int
    needs_input: bool
    on_progress: OnProgress | None
    total: int | None
    waiting: Iterator[Verdict] = field(default_factory=lambda: iter(()))
    _reading: threading.Lock = field(default_factory=threading.Lock)
    _counts: Counter[str] = field(default_factory=Counter)
    _groups: dict[tuple[Finding, str, str | None], _Group] = field(default_factory=dict)
    _unchanged: int = 0
    _stale: Counter[str] = field(default_factory=Counter)
    _unanswered: set[str] = field(default_factory=set)
    _would_run: dict[str, None] = field(default_factory=dict)
    _applied: set[int] = field(default_factory=set)

    async def work(self) -> None:
        try:
            while (before := await off_loop(self._next)) is not None:
                self._add(await run_async(self._repeated(before)))
                self.tell()
        finally:
            self.waiting = iter(())  # An error in one worker stops them all.

    def tell(self) -> None:
        if self.on_progress:
            self.on_progress(self._counts.total(), self.total)

    def _next(self) -> Verdict | None:
        with self._reading:
            return next(self.waiting, None)

    def _repeated(self, before: Verdict) -> Plan[Recheck]:
        """The worst of a run's repeats."""
        if self.needs_input and before.run.input is None:
            return Recheck("unchecked", "its input is not on record; give it to start()", before)
        repairs = _bound(self.repairs, before.run, self.rechecker.agents)
        made = []
        for _ in range(self.repeats):
            made.append(_or_unchanged((yield from self.rechecker.recheck(before, repairs))))
        worst = min(made, key=lambda each: FINDINGS.index(each.finding))
        alike = sum(each.finding == worst.finding for each in made)
        if alike == len(made) or worst.finding in ("fixed", "still_good"):
            return worst
        return worst._replace(reason=f"in {alike} of {len(made)} repeats: {worst.reason}")

    def _add(self, found: Recheck) -> None:
        self._counts[found.finding] += 1
        if not self.rechecker.may_run:
            self._would_run.update(dict.fromkeys(self.rechecker.would_run(found.before.run)))
        if found.log:
            self._stale.update(found.log.stale)
            self._unanswered.update(filter(None, [found.log.unanswered]))
            self._applied.update(id(each.repair) for each in found.log.applied)
        if found.finding == "still_good":
            self._unchanged += found.reason == NOTHING_CHECKS
            return
        fails = found.finding != "unchecked" and found.today and found.today.status in FAILED
        verdict = found.today if fails and found.today else found.before
        mark = fingerprint_in(verdict)
        key = found.finding, str(key_of(verdict)) if mark else "not known to be bad", mark
        if key not in self._groups and len(self._groups) >= _MOST_CAUSES:
            key = found.finding, _OTHER, None
        group, run = self._groups.setdefault(key, _Group()), found.before.run
        group.count += 1
        if len(group.runs) < _RUNS_KEPT:
            shown, reason = quoted(run.input, 200), shortened(found.reason, 600)
            group.runs.append(VerifiedRun(run_id=run.id, input=shown, reason=reason))

    def verification(self) -> Verification:
        causes = [
            VerifiedCause(
                finding=finding, cause=cause, fingerprint=mark, count=g.count, runs=tuple(g.runs)
            )
            for (finding, cause, mark), g in self._groups.items()
        ]
        causes.sort(key=lambda each: (FINDINGS.index(each.finding), -each.count, each.cause))
        notes = [
            f"{name} has effects, so in {counted(count, 'run')} it gave its recorded output "
            "for a new input."
            for name, count in sorted(self._stale.items())
        ]
        notes += (
            f"To get past {name}, which never runs, answer for it: Repair.output({name!r}, ...)."
            for name in sorted(self._unanswered)
        )
        unused = (each.agent for each in self.repairs if id(each) not in self._applied)
        notes += (f"No run reached {name!r}, so its repair was not tried." for name in unused)
        counts = {finding: self._counts[finding] for finding in FINDINGS}
        checked = sum(counts.values()) - counts["unchecked"]
        if checked and checked == self._unchanged and counts["unchecked"]:
            notes.append("No run was checked: those that are still good are only unchanged.")
            checked = 0
        if not self.rechecker.may_run:
            notes = [refusal_to_run(self._would_run)]
        passed = checked > 0 and not (counts["still_failing"] or counts["newly_broken"])
        return Verification(passed=passed, **counts, causes=tuple(causes), notes=tuple(notes))


def _bound(repairs: Sequence[Repair], run: Run, agents: Mapping[str, Spec]) -> list[BoundRepair]:
    return [BoundRepair(each, steps_named(str(each.agent), run, agents)) for each in repairs]


def _or_unchanged(found: Recheck) -> Recheck:
    """With nothing to check it, a run that does just what it did is as good as it was."""
    if found.reason != NOTHING_CHECKS or found.before.status in FAILED:
        return found
    assert found.today and found.log
    if has_same_result(found.before.run, found.today.run) and not found.log.stale:
        return found._replace(finding="still_good")
    return found._replace(reason=f"it has changed, and {NOTHING_CHECKS}")
