"""Makes an imported run as safe to show, store and judge as one that we recorded."""

from culpable._model import Json, Run, Step, evolve
from culpable._model.metadata import bounded
from culpable._model.snapshot import Snapshots, identifier, memory, snapshot
from culpable._model.snapshot.redaction import Redaction
from culpable._model.snapshot.unnamed import unnamed

_STEP_FIELDS = ("input", "output", "error", "state", "changed", "parse_error")
_RUN_FIELDS = ("input", "output", "error", "context")


def each_redacted(values: list[Json]) -> list[Json]:
    """The values without their secrets. What one of them shows is hidden in the others too."""
    unnamed.refresh()
    snapshots = Snapshots()
    taken = [snapshots.take(value) for value in values]
    if snapshots.secrets:
        return Redaction((), snapshots.secrets)(taken)
    return taken


def redacted(run: Run) -> Run:
    """The run without its secrets, or those of the turns of its thread that were read before it."""
    unnamed.refresh()
    snapshots = Snapshots()

    def taken(record: Run | Step, names: tuple[str, ...]) -> dict[str, Json]:
        values = {name: getattr(record, name) for name in names}
        return {name: snapshots.take(value) for name, value in values.items() if value is not None}

    run = evolve(
        run,
        **taken(run, _RUN_FIELDS),
        thread=run.thread and identifier(run.thread),
        tags=tuple(map(snapshot, run.tags)),
        metadata=bounded(run.metadata, snapshots.take),
        steps=tuple(evolve(step, **taken(step, _STEP_FIELDS)) for step in run.steps),
        signals=tuple(evolve(each, value=snapshots.take(each.value)) for each in run.signals),
        checks=Redaction(())(run.checks) if run.checks else (),
    )
    if snapshots.secrets:
        memory.remember(run.id, run.thread, snapshots.secrets)
    secrets = snapshots.secrets | memory.recall((), run.thread)
    if secrets:
        return Redaction((), secrets)(run)
    return run
