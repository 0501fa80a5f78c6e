"""`Monitor.diagnose`: a new verdict on a finished run."""

from collections.abc import Iterable, Sequence
from typing import Any

from culpable._attribution.diagnosis import diagnose
from culpable._attribution.diagnosis.specs import reopened
from culpable._contracts.spec import Spec, recorded_specs, specs_of
from culpable._model import Run, Signal, Verdict, evolve
from culpable._model.errors import InputError
from culpable._model.signals import added_up, last_rating
from culpable._monitor.config import MonitorConfig
from culpable._monitor.publish import put_on_trace
from culpable._recording.secrets import redaction_for
from culpable._runtime.plans import Plan


def rediagnose(
    config: MonitorConfig,
    run: Run,
    agents: object,
    signals: Iterable[Signal],
    replay: object,
    repairs: Any,
    budget: int,
    record: bool,
) -> Plan[Verdict]:
    """Diagnose a finished run. The arguments are those of `Monitor.diagnose`.

    With `record`, the verdict also weighs the signals that the store has for the run, which the
    copy in hand may lack.
    """
    if not isinstance(run, Run):
        raise TypeError(f"diagnose takes a Run, such as result.run, not {type(run).__name__}")
    signals = tuple(signals)
    if not all(isinstance(each, Signal) for each in signals):
        raise TypeError("signals must be Signal records, such as Signal(kind='rating', value=0)")
    weighed = _stored_signals(config, run) if record else ()

    of_graph = specs_of(replay) if hasattr(type(replay), "__culpable_specs__") else {}
    named: dict[str, Spec] = {}
    if agents is not None:
        named = specs_of(agents)
    elif not recorded_specs(run):
        named = of_graph
    config.warn_of_unmatched(run, named)

    run, specs = reopened(run, named, config.overlay)
    redaction = redaction_for(run, signals, config.rules, config.store)
    signals, stored = redaction((signals, weighed))
    if config.rules:
        run = redaction(run)
    signals = _with_news(added_up(stored, run.signals), signals)
    if run.ending == "paused":
        run = evolve(run, signals=signals)
        verdict = Verdict(status="paused", run=run, checks=run.checks, signals=signals)
        return config.publisher.stored(verdict, revised=True) if record else verdict

    given = config.diagnosis_input(run, specs, redaction, signals)
    if replay is not None or repairs:
        from culpable._replay.experiment import replaying

        of_monitor = config.overlay.agents if config.overlay else {}
        given.replay = replaying(
            run,
            replay,
            repairs,
            budget=budget,
            specs=specs,
            # A tool that is not on record has no spec but the one that the graph was given.
            agents={**of_monitor, **of_graph, **named},
            outcome=config.outcome,
            judge=given.judge,
            strict=config.strict,
            rules=config.rules,
            replayable=config.replayable,
        )
    verdict = yield from diagnose(given)
    if record:
        verdict = yield from config.publisher.store_as_latest(verdict, given, weighed)
        yield from put_on_trace(verdict, config.trace_of(verdict.run))
    config.publisher.blind_spots.warn_of_crashes(verdict)
    return verdict


def _stored_signals(config: MonitorConfig, run: Run) -> tuple[Signal, ...]:
    if config.store is None:
        raise InputError(
            "record=True keeps the verdict in the store, so it needs Monitor(record=...)"
        )
    try:
        latest = config.store.latest(run.id)
    except OSError:  # The write will meet it again, and make it a gap.
        return ()
    return latest.signals if latest else ()


def _with_news(known: Sequence[Signal], given: Sequence[Signal]) -> tuple[Signal, ...]:
    """Add the given signals that say something new, so that diagnosing twice adds none twice."""
    signals = list(known)
    for signal in given:
        is_change_of_mind = signal.kind == "rating" and signal.value != last_rating(signals)
        if signal not in known or is_change_of_mind:
            signals.append(signal)
    return tuple(signals)
