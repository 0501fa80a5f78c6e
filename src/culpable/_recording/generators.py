"""A call of a decorated generator, sync or async, as one step whose output is its items."""

import marshal
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator
from operator import is_not
from typing import Any

from culpable._model import Json
from culpable._model.snapshot import LIMITS
from culpable._model.values.marks import mark
from culpable._recording.callee import Callee
from culpable._recording.calls import Args, Kwargs, begin_step, guarded_call, leave_step
from culpable._recording.recording import Call
from culpable._recording.step import OpenStep, Position, current, position


class _GeneratorStep:
    """A generator's step. Only the generator's own code runs inside it, never its reader's."""

    def __init__(self, callee: Callee, instance: object, call: Call) -> None:
        here = current()
        self._step, self._call = begin_step(callee, instance, call, here)
        self.instead: Call | None = None
        """What a replay wants called in its place."""
        if any(map(is_not, self._call, call)):
            self.instead = self._call
        self._guarded = None
        if self._step and self._step.guard:
            self._guarded = guarded_call(callee, instance, call, here)
        self._items: list[Json] = []
        self._room = LIMITS.characters * 16
        """How many more characters of its items are kept."""
        self._readers: set[OpenStep] = set()
        self._inner: Position | None = None
        """Where the generator's own code stands."""
        self._outer: Position | None = None
        """Where the code stands that last asked it for an item."""
        if self._step and here:
            self._inner = self._step.position_inside()
            self._step.release_output()
            leave_step(self._step, here)

    def admit(self) -> list[Any] | None:
        """Hold the step to its guard. With `retries`, return the items of the try that stands."""
        if self._step and self._guarded:
            return self._guarded.open_stream(self._step, self._call)
        return None

    async def aadmit(self) -> list[Any] | None:
        if self._step and self._guarded:
            return await self._guarded.aopen_stream(self._step, self._call)
        return None

    async def aended(self) -> None:
        self.ended()
        if self._step:
            await self._step.acheck_output()

    def __enter__(self) -> None:
        if self._inner:
            self._outer = position.get()
            position.set(self._inner)

    def __exit__(self, *_: object) -> None:
        if self._inner:
            self._inner = position.get()
            position.set(self._outer)

    def yielded(self, item: object) -> None:
        """Add an item to the step's output, until that is as large as a value may be."""
        step = self._step
        if step is None or step.recording.over or self._room < 0:
            return
        shown = step.recording.snapshot(item)
        if type(shown) is str:
            self._room -= len(shown)
        else:
            self._room -= len(marshal.dumps(shown))
        if self._room < 0 or len(self._items) == LIMITS.items:
            shown = mark("cut", "the rest of the stream")
            step.recording.snapshots.lossy = True
            self._room = -1
        self._items.append(shown)
        step.set(output=self._items)
        if step.spec.returns:
            step.yielded = step.yielded or []
            step.yielded.append(item)
        if self._outer and self._outer.parent:
            self._link_to_reader(step, self._outer.parent)

    def _link_to_reader(self, step: OpenStep, reader: OpenStep) -> None:
        """Add an edge to a later step that takes items, since its input shows only an iterator."""
        if reader in self._readers or reader.recording is not step.recording:
            return
        self._readers.add(reader)
        if step.index is not None and reader.index and reader.index > step.index:
            step.recording.link(step.index, reader.index)

    def ended(self) -> None:
        if self._step:
            self._step.close(self._items)

    def failed(self, error: BaseException) -> None:
        if self._step:
            self._step.fail(error)
            self._step.set(output=self._items or None)


def _opener(callee: Callee, instance: object, call: Call) -> Callable[[], _GeneratorStep]:
    """In a run the step begins with the call. Otherwise it joins the run that first reads it."""
    if current() is None:
        return lambda: _GeneratorStep(callee, instance, call)
    stream = _GeneratorStep(callee, instance, call)
    return lambda: stream


def call_generator(
    callee: Callee, function: Any, instance: object, args: Args, kwargs: Kwargs
) -> Any:
    """Call a generator function as a step."""
    return _generate(function(*args, **kwargs), _opener(callee, instance, (function, args, kwargs)))


def _generate(
    source: Generator[Any, Any, Any], open_stream: Callable[[], _GeneratorStep]
) -> Generator[Any, Any, Any]:
    stream = open_stream()
    held_back = stream.admit()
    if held_back is not None:
        return (yield from _as_generator(held_back))
    if stream.instead:
        function, args, kwargs = stream.instead
        source = _as_generator(function(*args, **kwargs))
    advance: Any = source.send
    sent: Any = None
    while True:
        try:
            with stream:
                item = advance(sent)
        except StopIteration as end:
            result = end.value
            break
        except BaseException as error:
            stream.failed(error)
            raise
        stream.yielded(item)
        try:
            advance, sent = source.send, (yield item)
        except GeneratorExit as error:
            stream.failed(error)
            with stream:
                source.close()
            raise
        except BaseException as error:
            advance, sent = source.throw, error
    stream.ended()
    return result


def _as_generator(items: Any) -> Generator[Any, Any, Any]:
    return (yield from items)


def call_async_generator(
    callee: Callee, function: Any, instance: object, args: Args, kwargs: Kwargs
) -> Any:
    """Call an async generator function as a step."""
    return _agenerate(
        function(*args, **kwargs), _opener(callee, instance, (function, args, kwargs))
    )


async def _agenerate(
    source: AsyncGenerator[Any, Any], open_stream: Callable[[], _GeneratorStep]
) -> AsyncGenerator[Any, Any]:
    stream = open_stream()
    held_back = await stream.aadmit()
    if held_back is not None:
        for item in held_back:
            yield item
        return
    if stream.instead:
        function, args, kwargs = stream.instead
        source = _as_async_generator(function(*args, **kwargs))
    advance: Any = source.asend
    sent: Any = None
    while True:
        try:
            with stream:
                item = await advance(sent)
        except StopAsyncIteration:
            break
        except BaseException as error:
            stream.failed(error)
            raise
        stream.yielded(item)
        try:
            advance, sent = source.asend, (yield item)
        except GeneratorExit as error:
            stream.failed(error)
            with stream:
                await source.aclose()
            raise
        except BaseException as error:
            advance, sent = source.athrow, error
    await stream.aended()


async def _as_async_generator(items: Any) -> AsyncGenerator[Any, Any]:
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item
