"""One of LangGraph's tasks, as the steps that it makes."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from langgraph.errors import GraphBubbleUp, ParentCommand

from culpable import HandoffViolation
from culpable._adapt import OpenStep, Position, Recording, current, error_text
from culpable_adapters.langgraph import insides
from culpable_adapters.langgraph.cast import Actor, Post
from culpable_adapters.langgraph.ledger import Entry
from culpable_adapters.langgraph.reads import Noting
from culpable_adapters.langgraph.updates import choice_in, listed, names_of, update_and_goto

if TYPE_CHECKING:
    from culpable_adapters.langgraph.scope import Scope

F = TypeVar("F", bound=Callable[..., Any])


def guarded(method: F) -> F:
    """A fault of ours is a gap. A replay stops instead, or it might act on the world."""

    @functools.wraps(method)
    def guard(self: Any, *args: Any) -> Any:
        try:
            return method(self, *args)
        except HandoffViolation:
            raise
        except Exception as error:
            if self.recording.intercept:
                raise
            self.recording.miss(f"part of the graph was not recorded: {error_text(error)}")
            return None

    return guard  # type: ignore[return-value]


class Turn:
    """One attempt of a node, or one decision of a router."""

    __slots__ = (
        "actor",
        "inner",
        "is_handed_on",
        "lent",
        "read",
        "recording",
        "returned",
        "state",
        "step",
        "update",
    )

    def __init__(self, actor: Actor, step: OpenStep, state: Any) -> None:
        self.actor = actor
        self.step = step
        self.recording = step.recording
        self.state = self.lent = state
        self.read: Any = None
        """The keys that it asked for. `None` is all of them."""
        self.returned = self.update = None
        self.inner: list[Scope] = []
        """The graphs that ran within it."""
        self.is_handed_on = False
        """It ended with a `Command` from one of those."""

    def enter(self) -> Position:
        self.step.absorbs = self.actor.callee
        return self.step.interior()

    def take_back(self, returned: Any) -> Any:
        """What it returned, with the real state wherever the lent one stood."""
        lent = self.lent
        if type(lent) is Noting:
            self.read = None if lent.whole else lent.asked
            lent.write_back(self.state)
            self.lent = self.state
            return self.state if returned is lent else returned
        self._note_fields_read()
        return returned

    @guarded
    def _note_fields_read(self) -> None:
        if type(self.lent) is not dict and not self.recording.intercept:
            self.read = self.actor.reader.keys_read(self.lent)

    @guarded
    def close(self, returned: Any) -> None:
        self.returned = returned
        self.update, goto = update_and_goto(returned)
        if goto:
            self.step.close(self.update, goto=goto)
        else:
            self.step.close(self.update)

    @guarded
    def decide(self, returned: Any, ends: dict[Any, str] | None) -> None:
        self.returned = returned
        chosen = listed(returned)
        if ends:
            chosen = [ends.get(each, each) if _is_label(each) else each for each in chosen]
        self.step.close(choice_in(returned), goto=names_of(chosen))

    @guarded
    def fail(self, error: BaseException) -> None:
        self.take_back(None)
        if isinstance(error, ParentCommand):
            self.is_handed_on = True
            self.close(error.args[0])
        elif isinstance(error, GraphBubbleUp):
            self.step.stop("paused")
        else:
            self.step.fail(error)


def _is_label(value: Any) -> bool:
    return type(value).__hash__ is not None and not hasattr(value, "arg")


class Task:
    """A node's attempts, each with the decisions of its routers."""

    __slots__ = (
        "after",
        "earlier",
        "earlier_entries",
        "input",
        "post",
        "raw",
        "recording",
        "scope",
        "turn",
        "turns",
    )

    def __init__(
        self, scope: "Scope", raw: insides.RawTask, post: Post, after: tuple[int, ...]
    ) -> None:
        self.scope = scope
        self.recording: Recording = scope.recording
        self.raw = raw
        self.input = raw.input
        self.post = post
        self.after = after
        self.turns: list[Turn] = []
        self.turn: Turn | None = None
        """The node's last attempt."""
        self.earlier: int | None = None
        """The step that did this task's work before the run was paused."""
        self.earlier_entries: Sequence[Entry] = ()

    @guarded
    def open(self, actor: Actor, state: Any) -> Turn:
        scope, turns = self.scope, self.turns
        last = turns[-1].step.index if turns else None
        fields: dict[str, Any] = {"after": self.after if last is None else (last,)}
        if actor.routes:
            fields["routes"] = actor.routes
        if actor is not self.post.actor:
            fields["kind"] = "router"
        step = self.recording.open(actor.spec, state, scope.parent, traced=scope.has_keys, **fields)
        turn = Turn(actor, step, state)
        turns.append(turn)
        if actor is self.post.actor:
            self.turn = turn
        return turn

    @guarded
    def admit(self, turn: Turn, state: Any) -> None:
        if turn.actor.spec.accepts:
            turn.step.admit(state)
        turn.state = turn.lent = state
        if self.scope.has_keys:
            turn.lent = turn.actor.reader.lend(state)

    def call_of(self, state: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments of the user's function, for a replay to see or change."""
        return (state,), {}

    def state_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return args[0]

    def leave(self) -> None:
        """The node's attempt is over."""

    def meet(self, loop: insides.Loop) -> None:
        self.scope.nest(self, loop)


class CallTask(Task):
    """A `@task`. Like any function in a run, it follows what its caller has waited for."""

    __slots__ = ("_here",)

    def __init__(self, scope: "Scope", raw: insides.RawTask, post: Post, here: Position) -> None:
        super().__init__(scope, raw, post, ())
        self._here = here

    @guarded
    def open(self, actor: Actor, state: Any) -> Turn:
        here = current()
        if here is not None and here.recording is self.recording and not self.turn:
            self._here = here
        given = actor.signature.input_of(*state)
        step = self.recording.open(actor.spec, given, self._here.parent)
        step.follow(self._here)
        if self.turn and self.turn.step.index is not None:
            step.note(after=(self.turn.step.index,))
        self.turn = Turn(actor, step, state)
        return self.turn

    @guarded
    def admit(self, turn: Turn, state: Any) -> None:
        turn.state = turn.lent = state
        if turn.actor.spec.accepts:
            turn.step.admit(turn.actor.signature.input_of(*state))

    def call_of(self, state: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return state  # type: ignore[no-any-return]

    def state_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return args, kwargs

    def leave(self) -> None:
        if self.turn:
            self.turn.step.sequel(self._here)
