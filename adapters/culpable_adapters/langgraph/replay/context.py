"""Gives a rerun of a graph the recorded `context` and `configurable`, and a store of its own."""

import dataclasses
import weakref
from collections.abc import Iterable
from typing import Any, NoReturn

import pydantic
from langgraph.store.base import GetOp, PutOp
from langgraph.store.memory import InMemoryStore

from culpable import Run
from culpable._adapt import Json, Recording
from culpable._adapt.replay import Unusable, hints_of, note_missing, note_stand_in, rebuilt
from culpable_adapters._steering import Unsteerable
from culpable_adapters.langgraph.call import users_configurable

_SUPPLY_IT = "pass a function that calls the graph with it"


class Absent:
    """Stands for a value that is not on record. A run that uses it ends with a gap."""

    __slots__ = ("_reason", "_recording")

    def __init__(self, what: str, recording: Recording) -> None:
        self._reason = f"it uses {what}, which is not on record; {_SUPPLY_IT}"
        self._recording = recording

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Libraries probe any object for their protocols.
            raise AttributeError(name)
        self._stop()

    def _stop(self, *_args: object, **_kwargs: object) -> NoReturn:
        note_missing(self._recording, self._reason)
        raise Unsteerable(self._reason)

    def __hash__(self) -> int:
        self._stop()

    __bool__ = __call__ = __contains__ = __eq__ = __format__ = __getitem__ = _stop
    __iter__ = __len__ = __str__ = _stop


class RecordedContext:
    """The `context` and the `configurable` with which to run `graph` again."""

    def __init__(self, graph: Any, run: Run, recording: Recording) -> None:
        self._recording = recording
        recorded = run.context if isinstance(run.context, dict) else {}
        schema = getattr(graph, "context_schema", None)
        self.configurable = {
            **self._fields(recorded.get("bound"), {}, "configurable"),
            **users_configurable(graph.config),
        }
        for key, value in self._fields(recorded.get("configurable"), {}, "configurable").items():
            if not (isinstance(value, Absent) and key in self.configurable):
                self.configurable[key] = value
        self.context: Any = None
        if "context" in recorded:
            self.context = self._context(recorded["context"], schema)
        elif run.context is None and schema is not None:
            self.context = self._absent("the graph's context")

    def _context(self, recorded: Json, schema: Any) -> Any:
        if not isinstance(recorded, dict):
            return self._value(recorded, schema or Any, "the graph's context")
        fields = self._fields(recorded, hints_of(schema), "context")
        try:
            if isinstance(schema, type) and issubclass(schema, pydantic.BaseModel):
                return schema.model_construct(**fields)
            if isinstance(schema, type) and dataclasses.is_dataclass(schema):
                names = {each.name for each in dataclasses.fields(schema) if each.init}
                return schema(**{name: fields[name] for name in names & fields.keys()})
        except Exception:  # Today's class wants a field that the recorded one did not have.
            return self._absent("a context that fits today's context_schema")
        return fields

    def _fields(self, recorded: Json, hints: dict[str, Any], where: str) -> dict[str, Any]:
        if not isinstance(recorded, dict):
            return {}
        return {
            name: self._value(value, hints.get(name, Any), f"{name!r} of the {where}")
            for name, value in recorded.items()
        }

    def _value(self, recorded: Json, declared: Any, what: str) -> Any:
        try:
            return rebuilt(recorded, declared)
        except Unusable:
            return self._absent(what)

    def _absent(self, what: str) -> Absent:
        # Not every use of a stand-in can be seen, but some of the others raise.
        note_stand_in(self._recording, f"it raised, and {what} is not on record; {_SUPPLY_IT}")
        return Absent(what, self._recording)


def note_what_the_caller_left_out(recording: Recording, config: Any, context: object) -> None:
    """Note if a replayed function calls its graph without something that the run was given."""
    recorded = recording.replay.recorded.context if recording.replay else None
    if not isinstance(recorded, dict):
        return
    if "context" in recorded and context is None:
        note_missing(recording, "the run had a context, and the pipeline gives its graph none")
    for key in recorded.get("configurable", ()):
        if key not in config["configurable"]:
            note_missing(recording, f"the run had {key!r} in its config, and the pipeline has not")


def note_lost_turns(recording: Recording, first: int) -> None:
    """Note if a graph began with less in its state than it had in the recorded run.

    `first` is the index of its first step. A graph that a function calls starts on an empty thread.
    """
    if not recording.replay or first >= len(recording.steps):
        return
    now = recording.steps[first]
    then = next((each for each in recording.replay.recorded.steps if each.agent == now.agent), None)
    if then is None or not (isinstance(then.input, dict) and isinstance(now.input, dict)):
        return
    for key, value in then.input.items():
        given = now.input.get(key)
        is_shorter = isinstance(value, list) and isinstance(given, list) and len(given) < len(value)
        if is_shorter or (value is not None and key not in now.input):
            note_missing(recording, f"its graph began without what earlier turns left in {key!r}")


class ScratchStore(InMemoryStore):
    """An empty store for one replay. It notes each read of what the real one may have held."""

    def __init__(self, recording: Recording | None) -> None:
        super().__init__()
        self._recording = weakref.ref(recording) if recording else lambda: None
        self._written: set[tuple[tuple[str, ...], str]] = set()

    def batch(self, ops: Iterable[Any]) -> list[Any]:
        return super().batch(self._noted(list(ops)))

    async def abatch(self, ops: Iterable[Any]) -> list[Any]:
        return await super().abatch(self._noted(list(ops)))

    def _noted(self, ops: list[Any]) -> list[Any]:
        recording = self._recording()
        for op in ops:
            is_own = isinstance(op, GetOp) and (op.namespace, op.key) in self._written
            if isinstance(op, PutOp):
                self._written.add((op.namespace, op.key))
            elif recording and not is_own:
                note_missing(
                    recording,
                    "it reads the graph's store, whose content is not on record; "
                    "read it in a tool, whose answer is",
                )
        return ops
