"""Runs many recorded inputs on today's code, and counts them by finding and cause."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from culpable._contracts.spec import WILDCARD, Overlay, Spec, laid_over, specs_of
from culpable._model import Verdict
from culpable._model.errors import InputError
from culpable._model.run import names_of_step
from culpable._model.text import shortened, unknown_name
from culpable._model.verdict import run_in
from culpable._model.verification import FINDINGS, Verification
from culpable._monitor.config import MonitorConfig
from culpable._monitor.verify.findings import Recheck
from culpable._monitor.verify.recheck import TIMEOUT, Rechecker
from culpable._monitor.verify.tally import (
    Tally,
)
from culpable._recording.callee import decorated_names
from culpable._replay.repair import BoundRepair, Repair, require_repair, steps_named
from culpable._replay.target import owner_of
from culpable._runtime.forks import new_lock
from culpable._runtime.plans import Batch, Plan, off_loop, run_async
from culpable._scores import found_in, verdict_on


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
    """Return what runs `pipeline` again, with the caller's specs laid over the monitor's."""
    graph = owner_of(pipeline)
    own = specs_of(graph) if hasattr(type(graph), "__culpable_specs__") else {}
    given = {} if options.agents is None else specs_of(options.agents)
    if given:
        specs = dict(config.overlay.agents) if config.overlay else {}
        for name, spec in given.items():
            specs[name] = laid_over(specs[name], spec) if name in specs else spec
        config = replace(config, overlay=Overlay(specs))
    timeout = options.timeout or TIMEOUT
    return Rechecker(config, pipeline, own, given, strict=config.strict, timeout=timeout)


def verify(rechecker: Rechecker, runs: object, options: Options) -> Plan[Verification]:
    """Make each of `runs` again, and return the counts."""
    repairs = [options.repairs] if isinstance(options.repairs, Repair) else list(options.repairs)
    names, total = None, None
    if _can_be_read_twice(runs) and (options.on_progress or repairs or rechecker.overriding):
        names, total = {*rechecker.defaults, *decorated_names()}, 0
        for run in map(run_in, islice(found_in([runs], lambda _: None), options.limit)):
            total += 1
            names.update(run.agents, *map(names_of_step, run.steps))
    for repair in repairs:
        _require_by_name(repair, names)
    notes = _unmatched(rechecker.overriding, names) if names is not None and total else []
    tally = Tally(rechecker, repairs, notes)
    # A store that is in use grows meanwhile, so no more runs are read than were counted.
    waiting = map(
        verdict_on, islice(found_in([runs], tally.add_unreadable), total or options.limit)
    )
    reading, has_ended = new_lock(), False

    def next_run() -> Verdict | None:
        with reading:
            return None if has_ended else next(waiting, None)

    def tell_progress() -> None:
        if options.on_progress:
            options.on_progress(tally.counts.total(), total)

    async def work() -> None:
        nonlocal has_ended
        try:
            while (before := await off_loop(next_run)) is not None:
                tally.add(await run_async(_worst_of(options.repeats, rechecker, before, repairs)))
                tell_progress()
        finally:
            has_ended = True  # An error in one worker stops them all.

    tell_progress()
    for result in (yield Batch([work] * options.concurrency, options.concurrency)):
        if isinstance(result, BaseException):
            raise result
    return tally.verification(options.allow_unchecked)


def _worst_of(
    repeats: int, rechecker: Rechecker, before: Verdict, repairs: Sequence[Repair]
) -> Plan[Recheck]:
    """Make a run so many times, and return the worst finding."""
    bound = [
        BoundRepair(repair, steps_named(str(repair.agent), before.run, rechecker.defaults))
        for repair in repairs
    ]
    results = []
    for _ in range(repeats):
        results.append((yield from rechecker.recheck(before, bound)))
    worst = min(results, key=lambda result: FINDINGS.index(result.finding))
    count = sum(result.finding == worst.finding for result in results)
    if count == repeats or worst.finding in ("fixed", "still_good"):
        return worst
    return worst._replace(reason=f"in {count} of {repeats} repeats: {worst.reason}")


def _can_be_read_twice(runs: object) -> bool:
    if isinstance(runs, list | tuple):
        return all(map(_can_be_read_twice, runs))
    if isinstance(runs, str | os.PathLike):
        return os.path.isfile(runs) or os.path.isdir(runs) or "://" in os.fspath(runs)
    return not isinstance(runs, Iterator)


def _require_by_name(repair: Repair, known: set[str] | None) -> None:
    require_repair(repair)
    if not isinstance(repair.agent, str):
        raise InputError("A repair for many runs takes an agent's name, not a step's index")
    if known is not None and repair.agent not in known:
        raise InputError(shortened(unknown_name("agent", repair.agent, known, "to repair"), 600))


def _unmatched(agents: Mapping[str, Spec], known: set[str]) -> list[str]:
    """Return a note for each spec that matches no step.

    Raise for one with `effects=True`: the step that it was meant for would really run.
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
