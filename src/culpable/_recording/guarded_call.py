"""Runs a decorated function whose step has a guard: it may be blocked, or tried again."""

import inspect
from collections.abc import AsyncIterable, Callable, Iterator
from contextlib import contextmanager
from types import CoroutineType
from typing import Any

from culpable._model.errors import RepeatedAction
from culpable._recording.guard import Guard
from culpable._recording.recording import Call
from culpable._recording.step import OpenStep, Position, position, start_of
from culpable._recording.tries import FEEDBACK, Tries, takes_feedback


class GuardedCall:
    """One call of a decorated function, with all its tries.

    Args:
        call: The call as the application made it.
        here: Where the caller stands. `None` is outside any run.
        begin: Opens the step of another try, and returns it with what to call.
    """

    def __init__(
        self,
        call: Call,
        here: Position | None,
        begin: Callable[[Call, Position], tuple[OpenStep | None, Call]],
    ) -> None:
        self._call = call
        self._here = here
        self._begin = begin
        self._moves_the_caller = here is not None
        self._is_stream = False
        self._tries = Tries(0)
        self._turned_down: tuple[Guard, Any] | None = None
        """The guard and the output of the try before this one."""

    def run(self, step: OpenStep, call: Call) -> Any:
        """Return the output of the try that stands. `step` is the first, and is to make `call`."""
        self._start(step)
        is_async = inspect.iscoroutinefunction(inspect.unwrap(call[0]))
        if is_async and _guard_of(step).would_wait_for_this_thread:
            # Behind a plain decorator, it has returned a coroutine before. This one waits for that.
            self._moves_the_caller = False
            return self._atries(step, call, None)
        while True:
            function, args, kwargs = call
            try:
                with self._inside(step):
                    step.admit()
                    output = function(*args, **kwargs)
                    if self._is_stream:
                        output = list(output)
            except RepeatedAction as repeat:
                return self._instead_of(repeat, step)
            if type(output) is CoroutineType:  # An async function behind a plain decorator.
                self._moves_the_caller = False
                return self._atries(step, call, output)
            step.close(output)
            if not _guard_of(step).wants_another_try():
                return output
            step, call = self._next_try(step, output)

    async def arun(self, step: OpenStep, call: Call) -> Any:
        """Do as `run` does, without blocking the event loop."""
        self._start(step)
        return await self._atries(step, call, None)

    async def _atries(self, step: OpenStep, call: Call, begun: Any) -> Any:
        while True:
            function, args, kwargs = call
            step.is_awaited = True
            try:
                with self._inside(step):
                    output, begun = begun, None
                    if output is None:
                        await step.aadmit()
                        output = function(*args, **kwargs)
                    if inspect.isawaitable(output):
                        output = await output
                    if self._is_stream and isinstance(output, AsyncIterable):
                        output = [item async for item in output]
            except RepeatedAction as repeat:
                return self._instead_of(repeat, step)
            step.close(output)
            await step.acheck_output()
            if not _guard_of(step).wants_another_try():
                return output
            step, call = self._next_try(step, output)

    def open_stream(self, step: OpenStep, call: Call) -> list[Any] | None:
        """Admit a generator. One that may be retried is read to its end, and its items returned."""
        self._is_stream, self._moves_the_caller = True, False
        if step.spec.retries:
            return list(self.run(step, call))
        step.admit()
        return None

    async def aopen_stream(self, step: OpenStep, call: Call) -> list[Any] | None:
        self._is_stream, self._moves_the_caller = True, False
        if step.spec.retries:
            return list(await self.arun(step, call))
        step.is_awaited = True
        await step.aadmit()
        return None

    def _start(self, step: OpenStep) -> None:
        if step.spec.retries:
            self._tries = Tries(step.spec.retries)
            _guard_of(step).as_try_of(self._tries)
            # The actions within a try have to be followed, also outside a run.
            self._here = self._here or start_of(step.recording)

    @contextmanager
    def _inside(self, step: OpenStep) -> Iterator[None]:
        outer = position.get()
        if self._here is not None:
            position.set(step.position_inside())
        try:
            yield
        except GeneratorExit as error:
            step.fail(error)  # The garbage collector closes it, in a context that is not ours.
            raise
        except BaseException as error:
            if isinstance(error, RepeatedAction) and self._turned_down:
                step.stop("refused")
            step.fail(error)
            self._leave(step, outer)
            raise
        self._leave(step, outer)

    def _leave(self, step: OpenStep, outer: Position | None) -> None:
        if self._here is not None:
            self._here = step.position_after(self._here)
            position.set(self._here if self._moves_the_caller else outer)

    def _instead_of(self, repeat: RepeatedAction, step: OpenStep) -> Any:
        """Return what stands in where this step, or one inside it, would repeat an action."""
        if self._turned_down:
            guard, output = self._turned_down
            guard.raise_if_strict()
            return output
        if repeat.earlier and step.record.ending == "refused":
            return repeat.earlier[0]
        raise repeat

    def _next_try(self, step: OpenStep, output: Any) -> tuple[OpenStep, Call]:
        assert self._here is not None
        self._turned_down = _guard_of(step), output
        function, args, kwargs = self._call
        if takes_feedback(function):
            bound = inspect.signature(function).bind_partial(*args, **kwargs)
            bound.arguments[FEEDBACK] = self._tries.feedback
            args, kwargs = bound.args, bound.kwargs
        following, call = self._begin((function, args, kwargs), self._here)
        assert following is not None
        _guard_of(following).as_try_of(self._tries)
        return following, call


def _guard_of(step: OpenStep) -> Guard:
    assert step.guard is not None
    return step.guard
