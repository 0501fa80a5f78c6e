"""A call of a decorated function, sync or async, as a step."""

import functools
import inspect
from collections.abc import Awaitable
from types import CoroutineType
from typing import Any

from culpable._contracts.spec import Spec
from culpable._recording.callee import Callee, is_held_outside_a_run
from culpable._recording.guard import GUARDS
from culpable._recording.guarded_call import GuardedCall
from culpable._recording.outside import note_outside_call, open_runs, warn_if_stray
from culpable._recording.recording import Call, Recording, RecordingOptions
from culpable._recording.shared_state import Method
from culpable._recording.signature import Signature
from culpable._recording.step import OpenStep, Position, current, position, standing_at
from culpable._runtime import settings

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


def begin_step(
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
            leave_step(step, here)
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


def _self_of(callee: Callee, instance: object, signature: Signature, args: Args) -> object:
    """The object that a method was called on. Under another decorator it is the first argument."""
    if callee.bound_to is not None:
        return callee.bound_to
    if instance is None and signature.takes_self and args:
        return args[0]
    return instance


def _method_step(
    callee: Callee, instance: object, spec: Spec, value: object, here: Position
) -> OpenStep:
    owner = callee.owner(instance)
    step = OpenStep(here.recording, spec, value, here.parent, here.enter(), callee, owner=owner)
    if instance is not None:
        step.watch_self(Method(instance, callee.plain))
    return step


def leave_step(step: OpenStep, here: Position | None) -> None:
    """Put the caller after this step, so that the next step that it calls follows this one."""
    if here is not None:
        position.set(step.position_after(here))


def guarded_call(
    callee: Callee, instance: object, call: Call, here: Position | None
) -> GuardedCall:
    """Return what runs a call whose step has a guard."""
    return GuardedCall(call, here, functools.partial(begin_step, callee, instance))


def call_function(
    callee: Callee, function: Any, instance: object, args: Args, kwargs: Kwargs
) -> Any:
    """Call a plain function as a step. `instance` is the object that it is bound to, if any."""
    here = current()
    if here is None and callee.is_idle_outside_a_run and not (open_runs or position.get()):
        return function(*args, **kwargs)
    call = function, args, kwargs
    step, (function, args, kwargs) = begin_step(callee, instance, call, here)
    if step is None:
        return function(*args, **kwargs)
    if step.guard:
        return guarded_call(callee, instance, call, here).run(step, (function, args, kwargs))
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
    callee: Callee, function: Any, instance: object, args: Args, kwargs: Kwargs
) -> Any:
    """Await an async function as a step. A replay may put a plain function in its place."""
    here = current()
    call = function, args, kwargs
    step, (function, args, kwargs) = begin_step(callee, instance, call, here)
    if step is None:
        result = function(*args, **kwargs)
        if inspect.isawaitable(result):
            return await result
        return result
    if step.guard:
        return await guarded_call(callee, instance, call, here).arun(step, (function, args, kwargs))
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
        leave_step(step, here)
        raise
    leave_step(step, here)
    step.close(result)
    return result
