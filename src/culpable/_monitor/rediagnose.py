"""A new verdict on a run that has had one: on request, or on a user's feedback."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from culpable._async import Batch, Plan
from culpable._diagnose import diagnose
from culpable._diagnose.gather import reopened
from culpable._model import Run, Signal, Verdict, evolve
from culpable._model.errors import InputError
from culpable._model.methods import outcome_status, traits_of
from culpable._monitor.config import MonitorConfig
from culpable._snapshot import snapshot
from culpable._snapshot.redaction import Redaction
from culpable._spec import specs_of


def rediagnose(
    config: MonitorConfig,
    run: Run,
    agents: object,
    signals: Iterable[Signal],
    replay: object,
    repairs: Any,
    budget: int,
) -> Plan[Verdict]:
    if not isinstance(run, Run):
        raise TypeError(f"diagnose takes a Run, such as result.run, not {type(run).__name__}")
    signals = tuple(signals)
    if not all(isinstance(each, Signal) for each in signals):
        raise TypeError("signals must be Signal records, such as Signal(kind='rating', value=0)")
    signals = (*(each for each in run.signals if each not in signals), *signals)
    if agents is None and "_specs" not in vars(run) and hasattr(type(replay), "__culpable_specs__"):
        agents = replay
    named = {} if agents is None else specs_of(agents)
    blind_spots = config.publisher.blind_spots
    for given_specs in (named, config.overlay.agents if config.overlay else {}):
        blind_spots.warn_of_unmatched(given_specs, run)
    run, specs = reopened(run, named, config.overlay)
    redaction = Redaction(config.rules) if config.rules else None
    if redaction:
        run, signals = redaction((run, signals))
    if run.ending == "paused":
        return Verdict(status="paused", run=run, checks=run.checks)
    given = config.diagnosis_input(run, specs, redaction, signals)
    if replay is not None or repairs:
        from culpable._replay import replaying

        # A tool that is not on record has no spec but the one that the graph was given.
        declared = specs_of(replay) if hasattr(type(replay), "__culpable_specs__") else {}
        given.replay = replaying(
            run,
            replay,
            repairs,
            budget=budget,
            specs=specs,
            agents={**(config.overlay.agents if config.overlay else {}), **declared, **named},
            outcome=config.outcome,
            judge=given.judge,
            strict=config.strict,
            rules=config.rules,
            replayable=config.replayable,
        )
    verdict = yield from diagnose(given)
    blind_spots.warn_of_crashes(verdict)
    return verdict


def recorded(config: MonitorConfig, diagnosis: Plan[Verdict]) -> Plan[Verdict]:
    if config.store is None:
        raise InputError(
            "record=True keeps the verdict in the store, so it needs Monitor(record=...)"
        )
    return config.publisher.stored((yield from diagnosis), revised=True)


def signals_from(rating: float | None, stars: int | None, comment: str | None) -> list[Signal]:
    if stars is not None:
        if rating is not None or not 1 <= stars <= 5:
            raise ValueError("Give either a rating from 0 to 1, or stars from 1 to 5")
        rating = (stars - 1) / 4
    signals = [] if rating is None else [Signal(kind="rating", value=rating + 0.0)]
    signals += [Signal(kind="comment", value=snapshot(comment))] if comment else []
    if not signals:
        raise ValueError("Feedback needs a rating, stars or a comment")
    return signals


def feedback(config: MonitorConfig, run_id: str, signals: Sequence[Signal]) -> Plan[Verdict]:
    if config.store is None:
        raise InputError(
            "Feedback finds its run in the store, so it needs Monitor(record=...). "
            "For a run in hand, use monitor.diagnose(run, signals=...)."
        )
    (earlier,) = yield Batch([functools.partial(config.store.find, run_id)])
    if not isinstance(earlier, Verdict):
        raise InputError(f"No run {run_id!r} in {config.store.folder}")
    return (yield from revised(config, earlier, signals))


def revised(config: MonitorConfig, earlier: Verdict, signals: Sequence[Signal]) -> Plan[Verdict]:
    redaction = Redaction(config.rules) if config.rules else None
    signals = (*earlier.signals, *(redaction(tuple(signals)) if redaction else signals))
    if earlier.status == "paused":
        return config.publisher.stored(evolve(earlier, signals=signals), revised=True)
    # A check that has seen the run whole is not asked again about its redacted record.
    was_checked = any(
        traits_of(each).subject != "run" and traits_of(each).option for each in earlier.checks
    )
    run, specs = reopened(earlier.run, {}, None if was_checked else config.overlay)
    given = config.diagnosis_input(run, specs, redaction, signals)
    if outcome_status(earlier.checks) in ("pass", "fail"):
        given.outcome = None  # This monitor may not be the one that made the run.
    return (yield from config.publisher.conclude(given, lambda: True))
