"""Makes an imported run as safe to show, store and judge as one that we recorded."""

from culpable._model import Json, Run, evolve
from culpable._snapshot import Snapshots
from culpable._snapshot.redaction import Redaction


def each_redacted(values: list[Json]) -> list[Json]:
    snapshots = Snapshots()
    taken = [snapshots.take(value) for value in values]
    return Redaction((), snapshots.secrets)(taken) if snapshots.secrets else taken


def redacted(run: Run) -> Run:
    snapshots = Snapshots()
    take = snapshots.take
    steps = tuple(
        evolve(step, input=take(step.input), output=take(step.output), error=take(step.error))
        for step in run.steps
    )
    run = evolve(
        run,
        input=take(run.input),
        output=take(run.output),
        error=take(run.error),
        steps=steps,
        signals=tuple(evolve(signal, value=take(signal.value)) for signal in run.signals),
    )
    return Redaction((), snapshots.secrets)(run) if snapshots.secrets else run
