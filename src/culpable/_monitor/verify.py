"""Runs many recorded inputs on today's code, and counts them by finding and cause."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from culpable._contracts.spec import WILDCARD, Overlay, Spec, laid_over, specs_of
from culpable._model import Run, Verdict
from culpable._model.errors import InputError
from culpable._model.fingerprints import FAILED
from culpable._model.run import names_of_step
from culpable._model.text import counted, quoted, shortened, unknown_name
from culpable._model.verdict import key_of, run_in
from culpable._model.verification import (
    FINDINGS,
    Finding,
    Verification,
    VerifiedCause,
    VerifiedRun,
)
from culpable._monitor.config import MonitorConfig
from culpable._monitor.recheck import TIMEOUT, Recheck, Rechecker
from culpable._monitor.verify_notes import Notes
from culpable._recording.callee import decorated_names
from culpable._replay.declaration import refusal_to_run
from culpable._replay.repair import BoundRepair, Repair, steps_named
from culpable._replay.target import owner_of
from culpable._runtime.forks import new_lock
from culpable._runtime.plans import Batch, Plan, off_loop, run_async
from culpable._scores import found_in, verdicts_of

_RUNS_KEPT = 20
_MOST_CAUSES = 1000


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of `Monitor.verify`, which describes them."""

    agents: object = None
    repairs: Iterable[Repair] | Repair = ()
    allow_unchecked: int = 0
    timeout: float | None = None
    limit: int | None = None
    repeats: int = 1
    concurrency: int = 1
    on_progress: Callable[[int, int | None], object] | None = None

    def __post_init__(self) -> None:
        _require_whole("allow_unchecked", self.allow_unchecked, least=0)
        _require_whole("repeats", self.repeats, least=1)
        _require_whole("concurrency", self.concurrency, least=1)
        if self.limit is not None:
            _require_whole("limit", self.limit, least=1)
        seconds = self.timeout
        if seconds is not None and not (type(seconds) in (int, float) and 0 < seconds < math.inf):
            raise InputError(f"timeout must be a number of seconds above 0, not {seconds!r}")


def _require_whole(name: str, number: object, least: int) -> None:
    if type(number) is not int or number < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {number!r}")


def rechecker_for(config: MonitorConfig, pipeline: object, options: Options) -> Rechecker:
    """Returns what runs `pipeline` again, with the caller's specs laid over the monitor's."""
    graph = owner_of(pipeline)
    own = specs_of(graph) if hasattr(type(graph), "__culpable_specs__") else {}
    given = {} if options.agents is None else specs_of(options.agents)
    if given:
        specs = dict(config.overlay.agents) if config.overlay else {}
        for name, spec in given.items():
            specs[name] = laid_over(specs[name], spec) if name in specs else spec
        config = replace(config, overlay=Overlay(specs))
    return Rechecker(config, pipeline, own, config.strict, options.timeout or TIMEOUT, given)


def verify(rechecker: Rechecker, runs: object, options: Options) -> Plan[Verification]:
    """Makes each of `runs` again, and returns the counts."""
    repairs = [options.repairs] if isinstance(options.repairs, Repair) else list(options.repairs)
    known, total = None, None
    if _can_be_read_twice(runs) and (options.on_progress or repairs or rechecker.overriding):
        known, total = {*rechecker.agents, *decorated_names()}, 0
        for run in map(run_in, islice(found_in([runs], lambda _: None), options.limit)):
            total += 1
            known.update(run.agents, *map(names_of_step, run.steps))
    for repair in repairs:
        _require_by_name(repair, known)
    tally = _Tally(rechecker, repairs)
    if known is not None and total:
        tally.notes.on_specs += _unmatched(rechecker.overriding, known)
    # A store that is in use grows meanwhile, so no more runs are read than were counted.
    found = islice(found_in([runs], tally.add_unreadable), total or options.limit)
    job = _Job(rechecker, repairs, options, tally, total, verdicts_of(found))
    job.tell()
    for result in (yield Batch([job.work] * options.concurrency, options.concurrency)):
        if isinstance(result, BaseException):
            raise result
    return tally.verification(options.allow_unchecked)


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


def _unmatched(agents: Mapping[str, Spec], known: set[str]) -> list[str]:
    """Returns a note for each spec that matches no step.

    Raises for one with `effects=True`: the step that it was meant for would really run.
    """
    matched = {spec for name, spec in agents.items() if name in known or name == WILDCARD}
    notes = []
    for name, spec in agents.items():
        if spec in matched:
            continue
        if spec.effects:
            raise InputError(shortened(unknown_name("agent", name, known, "to hold back"), 600))
        notes.append(shortened(unknown_name("agent", name, known, "in these runs"), 600))
    return notes


@dataclass
class _Group:
    """The runs with one finding and one cause."""

    count: int = 0
    runs: list[VerifiedRun] = field(default_factory=list)


class _Tally:
    """The findings so far."""

    def __init__(self, rechecker: Rechecker, repairs: Sequence[Repair]) -> None:
        self.counts: Counter[Finding] = Counter()
        self.notes = Notes(repairs)
        self._rechecker = rechecker
        self._groups: dict[tuple[Finding, str, str | None], _Group] = {}
        self._unreadable = 0
        self._would_run: dict[str, None] = {}

    def add_unreadable(self, _problem: InputError) -> None:
        self._unreadable += 1

    def add(self, found: Recheck) -> None:
        run = found.before.run
        self.counts[found.finding] += 1
        if not self._rechecker.may_run:
            self._would_run.update(dict.fromkeys(self._rechecker.would_run(run)))
        self.notes.add(found)
        if found.finding == "still_good":
            return
        key = found.finding, *_cause_of(found)
        if key not in self._groups and len(self._groups) >= _MOST_CAUSES:
            key = found.finding, "other causes", None
        group = self._groups.setdefault(key, _Group())
        group.count += 1
        if len(group.runs) < _RUNS_KEPT:
            shown, reason = quoted(run.input, 200), shortened(found.reason, 600)
            group.runs.append(VerifiedRun(run_id=run.id, input=shown, reason=reason))

    def verification(self, allow_unchecked: int) -> Verification:
        causes = []
        for (finding, cause, fingerprint), group in self._groups.items():
            causes.append(
                VerifiedCause(
                    finding=finding,
                    cause=cause,
                    fingerprint=fingerprint,
                    count=group.count,
                    runs=tuple(group.runs),
                )
            )
        causes.sort(key=lambda each: (FINDINGS.index(each.finding), -each.count, each.cause))
        counts: dict[str, int] = {finding: self.counts[finding] for finding in FINDINGS}
        found = Verification(passed=False, **counts, causes=tuple(causes), notes=self._notes())
        return concluded(found, self._unreadable, allow_unchecked)

    def _notes(self) -> tuple[str, ...]:
        if not self._rechecker.may_run:
            return (as_sentence(refusal_to_run(self._would_run)),)
        return tuple(self.notes.sentences())


def concluded(found: Verification, unreadable: int, allow_unchecked: int) -> Verification:
    """Returns `found` with `passed` set, and with the unreadable records counted as unchecked."""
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
    """Returns the heading that a run is listed under, and its fingerprint if it has one."""
    if found.finding == "changed":
        return found.changes[0].recorded.label, None
    verdict = found.before
    if found.finding != "unchecked" and found.today and found.today.status in FAILED:
        verdict = found.today
    fingerprint = verdict.fingerprint
    if fingerprint is None:
        return "not known to be bad", None
    return str(key_of(verdict)), fingerprint


class _Job:
    """The runs that wait. Any number of workers share it on one loop."""

    def __init__(
        self,
        rechecker: Rechecker,
        repairs: Sequence[Repair],
        options: Options,
        tally: _Tally,
        total: int | None,
        waiting: Iterator[Verdict],
    ) -> None:
        self._rechecker = rechecker
        self._repairs = repairs
        self._options = options
        self._tally = tally
        self._total = total
        self._waiting = waiting
        self._reading = new_lock()

    async def work(self) -> None:
        try:
            while (before := await off_loop(self._next)) is not None:
                self._tally.add(await run_async(self._repeated(before)))
                self.tell()
        finally:
            self._waiting = iter(())  # An error in one worker stops them all.

    def tell(self) -> None:
        if self._options.on_progress:
            self._options.on_progress(self._tally.counts.total(), self._total)

    def _next(self) -> Verdict | None:
        with self._reading:
            return next(self._waiting, None)

    def _repeated(self, before: Verdict) -> Plan[Recheck]:
        """Makes a run as often as was asked, and returns the worst finding."""
        repairs = _bound(self._repairs, before.run, self._rechecker.agents)
        made = []
        for _ in range(self._options.repeats):
            made.append((yield from self._rechecker.recheck(before, repairs)))
        worst = min(made, key=lambda each: FINDINGS.index(each.finding))
        alike = sum(each.finding == worst.finding for each in made)
        if alike == len(made) or worst.finding in ("fixed", "still_good"):
            return worst
        return worst._replace(reason=f"in {alike} of {len(made)} repeats: {worst.reason}")


def _bound(repairs: Sequence[Repair], run: Run, agents: Mapping[str, Spec]) -> list[BoundRepair]:
    return [BoundRepair(each, steps_named(str(each.agent), run, agents)) for each in repairs]
