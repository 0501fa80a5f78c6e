"""A run's values with nothing cut or redacted. Only contracts and code checks may see them."""

from culpable._model import Json, Run, Step, evolve
from culpable._model.snapshot import unredacted
from culpable._model.snapshot.unchanged import SnapshotCache


class WholeValues:
    """Whole copies of the values that a run's checks will read, where a snapshot lost something."""

    __slots__ = ("_cache", "_fields")

    def __init__(self) -> None:
        self._cache: SnapshotCache | None = None
        self._fields: dict[int | None, dict[str, Json]] = {}
        """By the index of their step. `None` has the run's own."""

    def copy(self, value: object) -> Json:
        """Return a whole copy of a value. A growing history is read only once."""
        if self._cache is None:
            self._cache = SnapshotCache()
        return unredacted(value, self._cache)

    def keep(self, index: int | None, field: str, value: object) -> None:
        """Keep a whole copy of the input or the output of a step or, with `None`, of the run."""
        self._fields.setdefault(index, {})[field] = self.copy(value)

    def step(self, step: Step) -> Step:
        """Return a copy of a step with its whole values."""
        return evolve(step, **self._fields.get(step.index, {}))

    def take_run(self, run: Run) -> Run:
        """Return a copy of the finished run with its whole values, and keep them no longer."""
        steps = tuple(map(self.step, run.steps))
        own = self._fields.get(None, {})
        self._fields = {}
        return evolve(run, steps=steps, **own)

    def forget_objects(self) -> None:
        """Let go of the application's objects. The copies stay."""
        self._cache = None
