"""A decorated call as a step: one wrapper for each kind of function."""

import functools
import inspect
import marshal
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator
from operator import is_not
from types import CoroutineType
from typing import Any

from culpable._contracts.spec import Spec
from culpable._model import Json
from culpable._model.snapshot import LIMITS
from culpable._model.values.marks import mark
from culpable._recording.callee import Callee, is_held_outside_a_run
from culpable._recording.guard import GUARDS
from culpable._recording.guarded_call import GuardedCall
from culpable._recording.outside import note_outside_call, open_runs, warn_if_stray
from culpable._recording.recording import Call, Recording, RecordingOptions
from culpable._recording.shared_state import Method
from culpable._recording.signature import Signature
from culpable._recording.step import OpenStep, Position, current, position, standing_at
from culpable._runtime import settings

_Args = tuple[Any, ...]
_Kwargs = dict[str, Any]


def recorder_for(callee: Callee) -> Callable[[Callee, Any, object, _Args, _Kwargs], Any]:
    """Return the function of this module that makes a step of a call to this kind of function."""
    if callee.is_coroutine:
        return call_coroutine
    if callee.is_generator:
        return call_generator
    if callee.is_async_generator:
        return call_async_generator
    return call_function


def _begin(
    callee: Callee, instance: object, call: Call, here: Position | None
) -> tuple[OpenStep | None, Call]:
    """Open the call's step, if it is to have one, and check its input.

    Returns the step and what to call, which only a replay makes differ from `call`.
    """
    if here is None:
        return _begin_outside_a_run(callee, call), call
    recording, parent = here.recording, here.parent
    if recording.off:
        return None, call
    if parent is not None and parent.absorbs is callee:  # An adapter has opened its step.
        parent.absorbs = None
        return None, parent.instead or call
    function, args, kwargs = call
    spec, signature = callee.resolved(function, kwargs)
    value = signature.input_of(args, kwargs)
    if instance is None and not (callee.may_be_method or signature.takes_self):
        step = OpenStep(recording, spec, value, parent, here.enter(), callee)
    else:
        instance = _self_of(callee, instance, signature, args)
        step = _method_step(callee, instance, spec, value, here)
    if recording.replay:
        call = step.steer(call)
        value = signature.input_of(call[1], call[2])
    if step.spec.accepts:
        try:
            step.check_input(value, signature.has_several)
        except BaseException:
            _leave(step, here)
            raise
    return step, call


def _begin_outside_a_run(callee: Callee, call: Call) -> OpenStep | None:
    """Open a step only to check the call's contracts, on a recording that nobody reads."""
    function, args, kwargs = call
    if open_runs and position.get() is None:
        warn_if_stray(callee)
    spec, signature = callee.resolved(function, kwargs)
    note_outside_call(spec)
    if not is_held_outside_a_run(spec):
        return None
    is_off = settings.flag("DISABLED")
    if is_off and not spec.is_guarded:
        return None
    options = RecordingOptions(strict=settings.flag("STRICT"), only_guards=is_off)
    recording = Recording("", None, options)
    recording.set(id="")
    value = signature.input_of(args, kwargs)
    step = OpenStep(recording, spec, value, None, enforces=GUARDS)
    step.check_input(value, signature.has_several)
    return step


def _self_of(callee: Callee, instance: object, signature: Signature, args: _Args) -> object:
    """The object that a method was called on. Under another decorator it is the first argument."""
    if callee.bound_to is not None:
        return callee.bound_to
    if instance is None and signature.takes_self and args:
        return args[0]
    return instance


def _method_step(
    callee: Callee, instance: object, spec: Spec, value: object, here: Position
) -> OpenStep:
    recording, owner = here.recording, callee.owner(instance)
    fields: dict[str, Any] = {}
    if owner:
        fields["owner"] = owner
    step = OpenStep(recording, spec, value, here.parent, here.enter(), callee, **fields)
    if instance is not None:
        step.watch_self(Method(instance, callee.plain))
    return step


def _leave(step: OpenStep, here: Position | None) -> None:
    """Put the caller after this step, so that the next step that it calls follows this one."""
    if here is not None:
        position.set(step.position_after(here))


def _guarded(callee: Callee, instance: object, call: Call, here: Position | None) -> GuardedCall:
    return GuardedCall(call, here, functools.partial(_begin, callee, instance))


def call_function(
    callee: Callee, function: Any, instance: object, args: _Args, kwargs: _Kwargs
) -> Any:
    """Call a plain function as a step. `instance` is the object that it is bound to, if any."""
    here = current()
    if here is None and callee.is_idle_outside_a_run and not (open_runs or position.get()):
        return function(*args, **kwargs)
    call = function, args, kwargs
    step, (function, args, kwargs) = _begin(callee, instance, call, here)
    if step is None:
        return function(*args, **kwargs)
    if step.guard:
        return _guarded(callee, instance, call, here).run(step, (function, args, kwargs))
    if here is not None:
        position.set(step.position_inside())
    try:
        result = function(*args, **kwargs)
    except BaseException as error:
        step.fail(error)
        raise
    finally:
        if here is not None:
            position.set(step.position_after(here))
    if type(result) is CoroutineType:  # An async function behind a plain decorator.
        return _await_rest(step, result)
    step.close(result)
    return result


async def _await_rest(step: OpenStep, rest: Awaitable[Any]) -> Any:
    try:
        with standing_at(step.position_inside()):
            result = await rest
    except BaseException as error:
        step.fail(error)
        raise
    step.close(result)
    return result


async def call_coroutine(
    callee: Callee, function: Any, instance: object, args: _Args, kwargs: _Kwargs
) -> Any:
    """Await an async function as a step. A replay may put a plain function in its place."""
    here = current()
    call = function, args, kwargs
    step, (function, args, kwargs) = _begin(callee, instance, call, here)
    if step is None:
        result = function(*args, **kwargs)
        if inspect.isawaitable(result):
            return await result
        return result
    if step.guard:
        return await _guarded(callee, instance, call, here).arun(step, (function, args, kwargs))
    if here is not None:
        position.set(step.position_inside())
    try:
        result = function(*args, **kwargs)
        if type(result) is CoroutineType or inspect.isawaitable(result):
            result = await result
    except GeneratorExit as error:
        step.fail(error)  # The garbage collector closes it, in a context that is not ours to set.
        raise
    except BaseException as error:
        step.fail(error)
        _leave(step, here)
        raise
    _leave(step, here)
    step.close(result)
    return result


class _GeneratorStep:
    """A generator's step. Only the generator's own code runs inside it, never its reader's."""

    def __init__(self, callee: Callee, instance: object, call: Call) -> None:
        here = current()
        self._step, made = _begin(callee, instance, call, here)
        self.instead: Call | None = None
        """What a replay wants called in its place."""
        if any(map(is_not, made, call)):
            self.instead = made
        self._call = made
        self._guarded = None
        if self._step and self._step.guard:
            self._guarded = _guarded(callee, instance, call, here)
        self._items: list[Json] = []
        self._room = LIMITS.characters * 16
        self._readers: set[OpenStep] = set()
        self._inner: Position | None = None
        self._outer: Position | None = None
        if self._step and here:
            self._inner = self._step.position_inside()
            self._step.release_output()
            _leave(self._step, here)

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
    callee: Callee, function: Any, instance: object, args: _Args, kwargs: _Kwargs
) -> Any:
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
    callee: Callee, function: Any, instance: object, args: _Args, kwargs: _Kwargs
) -> Any:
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
