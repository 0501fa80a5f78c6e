"""Picks a graph up where it was paused, from nothing but the steps on record."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from culpable import Step
from culpable._adapt import marks_in
from culpable_adapters.langgraph import insides
from culpable_adapters.langgraph.flow import same
from culpable_adapters.langgraph.ledger import Entry
from culpable_adapters.langgraph.task import Task

if TYPE_CHECKING:
    from culpable_adapters.langgraph.scope import Scope


class Past:
    def __init__(self, scope: "Scope") -> None:
        self._scope = scope
        steps = scope.recording.steps
        parents = set(_attempts_before(scope))
        self._steps = [step for step in steps if step.parent in parents and step.latency_ms]
        followed = {index for step in self._steps for index in step.after}
        self._unfollowed = [step for step in self._steps if step.index not in followed]
        self._taken: set[int] = set()
        scope.last = tuple(step.index for step in self._unfollowed) or scope.last

    def place(self, task: Task) -> int | None:
        """Says what a task of the first superstep comes after, and returns who sent it, if any."""
        actor, raw = task.post.actor, task.raw
        if actor is None:
            return None
        is_sent = not any(each in self._scope.loop.channels for each in raw.triggers)
        wanted = "returned" if raw.writes else "paused"
        own = [s for s in self._steps if s.agent == actor.spec.name and s.index not in self._taken]
        own = [s for s in own if s.ending == wanted and (raw.writes or s in self._unfollowed)]
        if is_sent:
            given = self._scope.recording.snapshots.take(raw.input)
            own = [step for step in own if step.input == given] or own
        if not own:
            named = tuple(step.index for step in self._unfollowed if raw.name in step.goto)
            task.after = (
                named or tuple(s.index for s in self._unfollowed if not s.goto) or task.after
            )
            return named[0] if is_sent and named else None
        step = own[-1]
        self._taken.add(step.index)
        task.earlier = step.index if raw.writes else None
        task.after = (step.index,)
        while is_sent and step.after and step.agent == actor.spec.name:
            step = self._scope.recording.steps[step.after[0]]
        return step.index if is_sent and step.agent != actor.spec.name else None

    def waiting(self) -> Iterator[tuple[str, int]]:
        """Fills the ledger, and gives each join with a step that it was already waiting with."""
        scope = self._scope
        ledger, recording = scope.flow.ledger, scope.recording
        # The writes of those that ended in the interrupted superstep are yet to be applied.
        applied = [step for step in self._steps if step.index not in self._taken]
        for step in applied:
            ledger.commit(self.entries_of(step))
        for key in list(ledger.replaced):
            output = recording.steps[ledger.writers[key][0]].output
            was = output.get(key) if isinstance(output, dict) else None
            now = recording.redacted(recording.snapshots.take(insides.value_in(scope.loop, key)))
            edited = not insides.merges(scope.channels.get(key)) and not same(was, now)
            if edited and not marks_in(was):  # By a person, with `update_state`.
                ledger.forget(key)
        last = {name: step.index for step in applied for name in (step.agent, *step.aliases)}
        for name, channel in scope.loop.channels.items():
            if not channel.is_available():
                yield from ((name, last[n]) for n in getattr(channel, "seen", ()) if n in last)

    @staticmethod
    def entries_of(step: Step) -> list[Entry]:
        return [
            Entry(key, (step.index,), key in step.appends, step.reads is None or key in step.reads)
            for key in step.writes or ()
        ]


def _attempts_before(scope: "Scope") -> Iterator[int | None]:
    """The steps that this graph ran in before: the paused or failed attempts of its node."""
    if scope.parent is None:
        yield None
        return
    steps, step = scope.recording.steps, scope.parent.record
    while len(step.after) == 1 and steps[step.after[0]].agent == step.agent:
        step = steps[step.after[0]]
        if step.ending == "returned":
            return
        yield step.index
