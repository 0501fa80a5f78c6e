"""What a replay runs on: how to start it, and how to make one of its calls do something else."""

import copy
import dataclasses
import inspect
import typing
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from culpable._model import Json, Run, Step
from culpable._model.snapshot import snapshot
from culpable._model.text import one_line, quoted
from culpable._recording.callee import describe
from culpable._recording.recording import Call, Recording
from culpable._recording.signature import Signature, plain_function
from culpable._recording.step import OpenStep
from culpable._replay.rebuild import Unusable, arguments_for, hints_of, rebuilt, supplied


class Stopped(BaseException):
    """Ends a replay that cannot go on safely. No `except Exception` catches it."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.culpable_gap = reason


class Functions:
    """The stage of a pipeline of plain functions. Its methods may raise `Unusable`.

    A framework's stage extends it, and is found through `__culpable_stage__()`.
    """

    def __init__(self, pipeline: Callable[..., Any]) -> None:
        self._pipeline = pipeline

    def play(self, run: Run, recording: Recording) -> Any:
        """Run the application on `run.input`. Gives its output, or an awaitable of that."""
        try:
            args, kwargs = arguments_for(self._pipeline, run.input)
        except Unusable as error:
            raise Unusable(f"{error}; pass a replay= that takes no arguments") from None
        with recording.inside():
            output = self._pipeline(*args, **kwargs)
        return _awaited(output, recording) if inspect.isawaitable(output) else output

    def check_route(self, step: Step, to: str) -> None:
        """Raises `ValueError` if it is known that no such route exists."""

    def can_skip(self, step: OpenStep, call: Call, recorded: Step) -> bool:
        """Whether its recorded output is all that the rest of the run gets from it."""
        # A function that returns nothing does its work on its arguments. A tool that a framework
        # only reports cannot always be answered in its place.
        return recorded.output is not None and not hasattr(call[0], "culpable_reported")

    def repeating(self, step: OpenStep, call: Call, recorded: Step) -> Call:
        """The call, made to do what `recorded` did."""
        what = f"the output of {recorded.agent}"
        return returning(call, rebuilt(recorded.output, _return_type(step, call), what))

    def replacing(self, step: OpenStep, call: Call, recorded: Step | None, value: object) -> Call:
        return returning(call, supplied(value, _return_type(step, call), "the repair"))

    def removing(self, step: OpenStep, call: Call, recorded: Step | None) -> Call:
        return returning(call, _signature(step, call).input_of(call[1], call[2]))

    def routing(self, step: OpenStep, call: Call, recorded: Step | None, to: str, run: Run) -> Call:
        choice = recorded.output if recorded else to
        if isinstance(choice, str):
            return self.replacing(step, call, recorded, to)
        if isinstance(choice, list) and all(isinstance(each, str) for each in choice):
            return self.replacing(step, call, recorded, [to])
        if recorded and isinstance(choice, dict) and (key := _route_field(recorded, run)):
            return self.replacing(step, call, recorded, choice | {key: to})
        raise Unusable(
            f"no part of its output, {quoted(choice, 60)}, names a route; use Repair.output"
        )

    def overlaying(self, step: OpenStep, call: Call, fields: Mapping[str, object]) -> Call:
        function, signature = call[0], _signature(step, call)
        bound = inspect.signature(function).bind_partial(*call[1], **call[2])
        bound.apply_defaults()
        arguments, lone = bound.arguments, signature.lone
        if lone and not (set(fields) == {lone} and lone not in _keys(step.record.input)):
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
        step.take_input(signature.input_of(bound.args, bound.kwargs))
        return function, bound.args, bound.kwargs


def stage_of(replay: object) -> Functions:
    if find := getattr(type(replay), "__culpable_stage__", None):
        return find(replay)  # type: ignore[no-any-return]
    if hasattr(replay, "invoke") or not callable(replay):
        hint = " Pass the graph that watch() returned." * hasattr(replay, "invoke")
        raise TypeError(
            "replay takes a watched graph or the pipeline function, "
            f"not a {type(replay).__name__}.{hint}"
        )
    describe(replay)
    return Functions(replay)


def returning(call: Call, value: object) -> Call:
    """The call, made to return `value` and do nothing else."""
    return instead(call, lambda: value)


def instead(call: Call, work: Callable[[], object]) -> Call:
    function, args, kwargs = call

    def now(*_args: object, **_kwargs: object) -> object:
        return work()

    async def later(*_args: object, **_kwargs: object) -> object:
        return work()

    # Behind a plain decorator an async function is still awaited by its caller.
    is_async = inspect.iscoroutinefunction(plain_function(inspect.unwrap(function)))
    return later if is_async else now, args, kwargs


def overlaid(value: Any, fields: Mapping[str, object], declared: Any = Any) -> Any:
    """A copy of a mapping, a model or a dataclass, with `fields` in place of its own."""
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


async def _awaited(output: Awaitable[Any], recording: Recording) -> Any:
    with recording.inside():
        return await output


def _signature(step: OpenStep, call: Call) -> Signature:
    return Signature(call[0], step.spec.ignore, {})


def _return_type(step: OpenStep, call: Call) -> Any:
    declared = _signature(step, call).annotation("return")
    plain = plain_function(call[0])
    if inspect.isgeneratorfunction(plain) or inspect.isasyncgenfunction(plain):
        items = typing.get_args(declared)
        declared = list[items[0]] if items else Any  # type: ignore[valid-type]
    contract = step.spec.returns
    if declared is Any and contract and not isinstance(contract.declared, Mapping):
        # An annotation written as text may name a local class, which only the contract resolved.
        written = getattr(plain, "__annotations__", {})
        return contract.declared if "return" in written else Any
    return declared


def _keys(value: Json) -> list[str]:
    return list(value) if isinstance(value, dict) else []


def _route_field(router: Step, run: Run) -> str | None:
    """The field of a router's output that says where to go."""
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
