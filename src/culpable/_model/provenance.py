"""Where a value came from."""

from dataclasses import dataclass

from culpable._model.record import Record
from culpable._model.run import label_of
from culpable._model.text import one_line


@dataclass(frozen=True, kw_only=True)
class Provenance(Record):
    """Which step introduced a value and which passed it on, as `why` found it."""

    value: str
    agent: str | None
    """Who introduced it. `None` if it was in the input, or in a history that is not stored."""
    step: int | None
    excerpt: str
    """The text around it, where it first appeared."""
    carriers: tuple[int, ...]
    """The later steps that passed it on."""
    in_result: bool
    """Whether it reached the run's result."""
    owner: str | None = None
    from_history: bool = False
    """It came in with the thread's history."""
    earlier_run: str | None = None
    """The turn of the thread that introduced it. If this is set, `step` is a step of that run."""

    def __str__(self) -> str:
        source = "the input" if self.earlier_run else "the run's input"
        if self.agent is not None:
            source = f"{label_of(self.agent, self.owner)} (step {self.step})"
        if self.earlier_run:
            source += f" of the earlier run {self.earlier_run}"
        elif self.from_history:
            source = "the history of earlier turns"
        return one_line(f"{self.value!r} came from {source}: {self.excerpt}")
