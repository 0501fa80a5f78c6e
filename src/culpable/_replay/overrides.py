"""How to make one call of a replay do something else."""

import copy
import dataclasses
import functools
import inspect
import typing
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from culpable._model import Run, Step
from culpable._model.snapshot import snapshot
from culpable._model.text import one_line, quoted
from culpable._recording.callee import callee_around, describe, name_of
from culpable._recording.recording import Call
from culpable._recording.shared_state import SELF
from culpable._recording.signature import Signature, plain_function
from culpable._recording.step import OpenStep, standing_at
from culpable._replay.rebuild import Unusable, arguments_for, hints_of, rebuilt, supplied


class CallOverrides:
    """Overrides of one function call's arguments and result in a replay.

    Each method gives the call to make instead, or raises `Unusable`. A framework brings its own
    by setting `culpable_overrides` on the function that it offers.
    """

    def __init__(self, step: OpenStep, call: Call, function: Any = None) -> None:
        """`function` is the user's, where the call is of a framework's wrapper."""
        self.step, self.call = step, call
        self._function = function or call[0]

    def can_skip(self, recorded: Step) -> bool:
        """Whether `repeating` is as good as running it."""
        # A tool that a framework only reports cannot always be answered in its place.
        return not hasattr(self.call[0], "culpable_reported")

    def repeating(self, recorded: Step) -> Call:
        """Return a call that gives the recorded output."""
        if recorded.goto:
            self.step.set(goto=recorded.goto)
        what = f"the output of {recorded.agent}"
        return returning(self.call, rebuilt(recorded.output, self._return_type(), what))

    def replacing(self, recorded: Step | None, value: object) -> Call:
        """Return a call that gives a repair's value."""
        return returning(self.call, supplied(value, self._return_type(), "the repair"))

    def amending(self, recorded: Step, value: object) -> Call:
        """Like `replacing`, for a step that changes state. It runs first, so no write is lost.

        If it returns nothing and changes one thing, a mapping is laid over that instead.
        """
        function, args, kwargs = self.call
        if is_generator(self._function):
            return self.replacing(recorded, value)
        is_update = recorded.output is None and len(recorded.changed) == 1
        declared = Any if is_update else self._return_type()

        def amended(output: object) -> object:
            new = supplied(value, declared, "the repair")
            if not (is_update and isinstance(new, dict)):
                return new
            _update(self._changed_object(*recorded.changed), new)
            return output

        async def later(coming: Awaitable[object]) -> object:
            return amended(await coming)

        def run(*args: object, **kwargs: object) -> object:
            output = function(*args, **kwargs)
            return later(output) if inspect.isawaitable(output) else amended(output)

        return run, args, kwargs

    def calling(self, function: Callable[..., Any]) -> Call:
        """Return the call, with `function` in the agent's place."""
        usual, args, kwargs = self.call
        step = self.step
        if hasattr(usual, "culpable_reported"):
            given = step.record.input
            # A tool that is not decorated has even its only argument on record by name.
            if not step.absorbs and isinstance(given, dict) and len(given) == 1:
                _, signature, _ = describe(function)
                if signature.lone:
                    (given,) = given.values()
            args, kwargs = arguments_for(function, given)
            is_awaited = not step.absorbs or getattr(step.absorbs, "is_coroutine", False)
        else:
            is_awaited = is_async(self._function)
            args = self._with_self_for(function, args)
        if is_async(function) and not is_awaited:
            raise Unusable(f"{name_of(function)} is async, and the agent that it replaces is not")

        def now(*args: object, **kwargs: object) -> object:
            with standing_at(step.position_inside()):
                return function(*args, **kwargs)

        async def later(*args: object, **kwargs: object) -> object:
            output = function(*args, **kwargs)
            return await output if inspect.isawaitable(output) else output

        return later if _is_coroutine(self._function) else now, args, kwargs

    def decorator(self) -> object:
        """Return the `OpenStep.absorbs` with which a call of the agent itself is no new step."""
        return self.step.absorbs or callee_around(self._function, self.step.spec.name)

    def _with_self_for(
        self, function: Callable[..., Any], args: tuple[Any, ...]
    ) -> tuple[Any, ...]:
        """Return a method's arguments, led by its object if `function` takes `self`."""
        bound = (self._function.__self__,) if inspect.ismethod(self._function) else ()
        if self._signature.takes_self:
            bound, args = args[:1], args[1:]
        return (*bound, *args) if Signature(function, (), {}).takes_self else args

    def _changed_object(self, name: str) -> object:
        if name == SELF:
            return self.step.instance
        return self._input() if self._signature.lone else self._input()[name]

    def _input(self) -> Any:
        _, args, kwargs = self.call
        return self._signature.input_of(args, kwargs)

    def removing(self, recorded: Step | None) -> Call:
        """Return a call that does none of the step's work. A function gives back its input."""
        return returning(self.call, self._input())

    def routing(self, recorded: Step | None, to: str, run: Run) -> Call | None:
        """Return a call that sends the run to `to`, or `None` if the step is to run as well."""
        choice = recorded.output if recorded else to
        if isinstance(choice, str):
            return self.replacing(recorded, to)
        if isinstance(choice, list) and all(isinstance(each, str) for each in choice):
            return self.replacing(recorded, [to])
        key = _route_field(recorded, run) if recorded and isinstance(choice, dict) else None
        if key:
            return self.replacing(recorded, choice | {key: to})
        raise Unusable(
            f"no part of its output, {quoted(choice, 60)}, names a route; use Repair.output"
        )

    def overlay(self, fields: Mapping[str, object]) -> None:
        """Lay `fields` over the input of `call`."""
        function, args, kwargs = self.call
        signature = self._signature
        if hasattr(function, "culpable_reported"):
            raise Unusable("the arguments of a framework's tool cannot be changed")
        bound = inspect.signature(self._function).bind_partial(*args, **kwargs)
        bound.apply_defaults()
        arguments, lone, given = bound.arguments, signature.lone, self.step.record.input
        # A field named like the only parameter means that parameter, unless it has such a field.
        means_the_parameter = set(fields) == {lone} and not (
            isinstance(given, dict) and lone in given
        )
        if lone and not means_the_parameter:
            arguments[lone] = overlaid(arguments.get(lone), fields, signature.annotation(lone))
        else:
            rest = next((p.name for p in signature.data if p.kind is p.VAR_KEYWORD), None)
            for name, value in fields.items():
                if name in bound.signature.parameters:
                    arguments[name] = supplied(value, signature.annotation(name), "the repair")
                elif rest:
                    arguments[rest] = arguments[rest] | {name: supplied(value)}
                else:
                    raise Unusable(one_line(f"it has no parameter named {name!r}"))
        self.step.set_input(signature.input_of(bound.args, bound.kwargs))
        self.call = function, bound.args, bound.kwargs

    @functools.cached_property
    def _signature(self) -> Signature:
        return Signature(self._function, self.step.spec.ignore, {})

    def _return_type(self) -> Any:
        declared, plain = self._signature.annotation("return"), plain_function(self._function)
        if is_generator(self._function):
            items = typing.get_args(declared)
            declared = list[items[0]] if items else Any  # type: ignore[valid-type]
        contract = self.step.spec.returns
        unknown = declared is Any or hasattr(plain, "culpable_reported")
        if unknown and contract and not isinstance(contract.declared, Mapping):
            # An annotation written as text may name a local class, which the contract resolved.
            return contract.declared if "return" in getattr(plain, "__annotations__", {}) else Any
        return declared


def overrides_of(step: OpenStep, call: Call) -> CallOverrides:
    """Return the overrides of a call: its framework's, or else those of a plain function."""
    make: Callable[[OpenStep, Call], CallOverrides] = getattr(
        call[0], "culpable_overrides", CallOverrides
    )
    return make(step, call)


def is_async(function: Callable[..., Any]) -> bool:
    plain = plain_function(inspect.unwrap(function))
    return inspect.iscoroutinefunction(plain) or inspect.isasyncgenfunction(plain)


def returning(call: Call, value: object) -> Call:
    """Return the call, made to give `value` and do nothing else."""
    return instead(call, lambda: value)


def instead(call: Call, work: Callable[[], object]) -> Call:
    """Return the call, made to do `work` in its place, and still awaitable if it was."""
    function, args, kwargs = call

    def now(*_args: object, **_kwargs: object) -> object:
        return work()

    async def later(*_args: object, **_kwargs: object) -> object:
        return work()

    return later if _is_coroutine(function) else now, args, kwargs


def _is_coroutine(function: Callable[..., Any]) -> bool:
    """Whether its caller awaits it, as that of an async function behind a plain decorator does."""
    return inspect.iscoroutinefunction(plain_function(inspect.unwrap(function)))


def is_generator(function: Callable[..., Any]) -> bool:
    plain = plain_function(function)
    return inspect.isgeneratorfunction(plain) or inspect.isasyncgenfunction(plain)


def _update(target: Any, fields: Mapping[str, object]) -> None:
    """Write `fields` into a mapping or an object, and into the mappings within it."""
    is_mapping = isinstance(target, dict)
    for key, item in fields.items():
        old = target.get(key) if is_mapping else vars(target).get(key)
        if isinstance(old, dict) and isinstance(item, dict):
            _update(old, item)
        elif is_mapping:
            target[key] = item
        else:
            setattr(target, key, item)


def overlaid(value: Any, fields: Mapping[str, object], declared: Any = Any) -> Any:
    """Return a copy of a mapping, a model or a dataclass, with `fields` in place of its own."""
    is_mapping = isinstance(value, Mapping)
    hints = hints_of(declared if is_mapping else type(value))
    new = {key: supplied(item, hints.get(key, Any), "the repair") for key, item in fields.items()}
    if is_mapping:
        return {**value, **new}
    if hasattr(value, "model_copy"):
        return value.model_copy(update=new)
    if not (dataclasses.is_dataclass(value) or isinstance(snapshot(value), dict)):
        raise Unusable(f"its input is a {type(value).__name__}, which has no fields")
    value = copy.copy(value)
    for key, item in new.items():
        object.__setattr__(value, key, item)
    return value


def _route_field(router: Step, run: Run) -> str | None:
    """Return the field of a router's output that says where to go, by the surest sign."""
    texts = {key: item for key, item in router.output.items() if isinstance(item, str) and item}
    given = router.input.values() if isinstance(router.input, dict) else [router.input]
    later = [step.agent for step in run.steps if router.index in step.after]
    for found in (
        [key for key, item in texts.items() if item in later],
        [key for key, item in texts.items() if any(item in name for name in later)],
        [key for key in texts if key.lower() in ("route", "next", "goto", "to", "agent")],
        [key for key, item in texts.items() if item not in given],
    ):
        if len(found) == 1:
            return str(found[0])
    return None
