"""The `@agent` decorator, and the checking of its options."""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterable
from copy import deepcopy
from types import FunctionType
from typing import Any, Literal, TypeVar, get_args, overload

import wrapt

from culpable._contracts import Contract
from culpable._contracts.spec import (
    OPTIONS,
    Expected,
    Precondition,
    Spec,
    StepCheck,
    expected_in,
)
from culpable._model import Step
from culpable._model.frameworks import is_runnable
from culpable._model.text import unknown_name
from culpable._recording.callee import Callee, name_of
from culpable._recording.calls import call_coroutine, call_function
from culpable._recording.generators import call_async_generator, call_generator
from culpable._recording.signature import plain_function

F = TypeVar("F", bound=Callable[..., Any])
Role = Literal["agent", "router", "synthesizer", "specialist", "generic", "tool"]


class AgentSpec(Spec):
    """What `agent(...)` returns: a decorator, and a value for `agents=`."""

    def __call__(self, function: F) -> F:
        return _decorated(self, function)  # type: ignore[no-any-return]


@overload
def agent(function: F, /) -> F: ...
@overload
def agent(
    *,
    name: str | None = None,
    version: str | int | None = None,
    aliases: Iterable[str] = (),
    role: Role = "agent",
    accepts: Any = None,
    returns: Any = None,
    checks: Iterable[StepCheck] = (),
    requires: Iterable[Precondition] = (),
    retries: int = 0,
    rubric: str | None = None,
    reference: str | Callable[[Step], object] | None = None,
    categories: Iterable[str] = (),
    needs: str | None = None,
    strict: bool | None = None,
    effects: bool | None = None,
    ignore: Iterable[str] = (),
    expected: Iterable[Expected] = (),
) -> AgentSpec: ...
def agent(function: Any = None, /, **options: Any) -> Any:
    """Record each call of a function as a step of the run that it is called in.

    Use it bare or with keywords, on a function, a method, a generator or a callable object, sync
    or async. Arguments, results and exceptions pass through unchanged. Outside a run, only
    contracts, guards and strict checks apply.

    Args:
        function: What to decorate, when it is used bare.
        name: Its stable identity. The default is the function's name.
        version: Shown on its steps, so that scores can tell versions apart.
        aliases: Old names, which keep matching saved runs and cases.
        role: `router`, `synthesizer`, `specialist`, `generic` or `tool`. It weighs suspicion. A
            replay never runs a `tool` unless it has `effects=False`.
        accepts: A contract on its input: anything pydantic can validate, or a JSON Schema.
            The default is the pydantic models in its annotations.
        returns: The same for its output.
        checks: Functions of a `Step`. `True` passes; `False` or an `AssertionError` fails.
        requires: What must hold before it runs: functions of `(step)` or `(step, run)`, or rubrics
            such as `rubrics.ACTION`. Unless all pass, it does not run. `run` is a `RunSoFar`, which
            has `run.results(name)` and `run.messages`.
        retries: How many more times it may try, if its output breaks `returns` or fails a check.
            A parameter named `feedback` gets the reasons.
        rubric: For the judge: what good work is.
        reference: For the judge: the ground truth, as text or a function of the step.
        categories: For the judge: the ways in which it can fail.
        needs: A rubric for the handoffs into it: what must a producer have passed on?
        strict: Whether a broken contract or a failed check raises, whatever the monitor says.
        effects: `True` if it acts on the world; `False` to let a replay run a tool.
        ignore: Parameters that are not data, such as a client. `self` keeps a method's state
            off the record.
        expected: Categories and exception types that are normal in it, and in the steps inside it.
            They are recorded, and neither accuse nor warn. Otherwise an exception accuses its step
            even if it was swallowed, unless it is of the application's own class and was caught by
            name. Name a precondition to make its blocks normal.

    Returns:
        The decorated function. Given only keywords, a decorator, which also serves as a value in
        `agents=` for code that you cannot decorate.

    Raises:
        TypeError: If a keyword is unknown, or its value has the wrong type.

    Example:
        >>> from culpable import Monitor, agent
        >>> @agent(checks=[lambda step: step.output in ("billing", "technical")])
        ... def triage(ticket: str) -> str:
        ...     return "refunds"
        >>> Monitor().run(triage, "I was charged twice.").verdict.cause.agent
        'triage'

    Contracts:
        A contract applies to the JSON copy in `step.input` or `step.output`, so it accepts a date,
        an enum or a tuple in its JSON form. A generator's items are checked as a list when it ends.
        If `accepts` describes only one of several arguments, that is a gap. LangChain's own classes
        and a graph's state schema give no contract through an annotation.

        An instance of a pydantic model is not validated a second time: each field is held only to
        its type and constraints. A misfit that a validator may have made is a gap, and so is a
        value in a stored run that a validator rejects. In a JSON Schema, `multipleOf` counts in
        decimals, and a `format` that cannot be checked is a gap.

        A breach is blamed on the last step that wrote or removed the field. A key that a graph's
        state lacks is blamed on the node before. A value that undecorated code made is blamed on
        the step around that code, or else on the previous step, with a reason that says so.

    Guards:
        `requires` holds on decorated functions, on a watched graph's nodes, tasks and tools, on
        tools under `CallbackHandler`, and on agents and tools under `Runner`. `retries` holds on
        decorated functions, nodes, tasks and agents under `Runner`, but not in `run_streamed`, on
        an agent that runs as a tool, or on an action. Any other guard raises when it is reached.

        A precondition may be async. If it takes `run` or is a rubric, parallel calls of the step
        within one run go one at a time, so that each sees the results of those before it. A call
        that waits past the monitor's `deadline` is blocked. A rubric is asked only after the
        functions have passed, and blocks if the monitor is switched off. A replay runs the
        functions, and repeats a rubric's recorded blocks.

        In a `ToolNode`, `handle_tool_errors=False` makes a block raise, and a fixed text replaces
        its reason. Under the Agents SDK, a blocked MCP or shell tool ends the run, and an agent
        that runs as a tool needs `hooks=Runner.hooks`.

        On a new try, an action with the same arguments gives its earlier result. If a function that
        takes `feedback` calls an `effects=True` step with other arguments, or an undecorated tool,
        the tries end and the earlier output stands. Rejected answers stay out of a graph's state,
        but stay in the Agents SDK's conversation.

    Methods:
        `step.state` has the plain data in the attributes of `self` that the method's code uses:
        text, numbers, collections, dataclasses and pydantic models. It is stored and shown to a
        judge. Properties, secrets and collections of over 2,000 items are left out, and so is the
        `self` of a method that a framework calls as its node or tool.

        The method `run` of a `Writer` whose `name` is "support" is labelled `Writer(support).run`.
        In `agents=`, a repair or `show --agent`, it also goes by `support.run`, `Writer.run`,
        `run`, `support` and `Writer`. The first of these that matches applies.
    """
    spec = AgentSpec(**{key: _option(key, value) for key, value in options.items()})
    if spec.retries and spec.acts:
        raise ValueError(
            "agent(retries=...) would repeat an action. Give it to the step that calls this one, "
            "or say effects=False if this only reads."
        )
    if function is None:
        return spec
    return spec(function)


def _option(key: str, value: Any) -> Any:
    """One keyword's value as a `Spec` holds it. Raises if it is unknown or of the wrong type."""
    if key not in OPTIONS:
        raise TypeError(unknown_name("keyword", key, OPTIONS, "for agent()"))
    if value is None:
        return OPTIONS[key]
    if key in ("accepts", "returns"):
        return Contract(value)
    if key == "expected":
        return expected_in(value, "agent")
    if key == "version":
        return str(value)
    if key == "checks":
        return _items(key, value, callable, "functions of a step")
    if key == "requires":
        return _items(key, value, _is_precondition, "functions of a step, and rubrics")
    if key == "retries" and (type(value) is not int or value < 0):
        raise _wrong_type(key, value, "a whole number from 0 up")
    if key in ("aliases", "categories", "ignore"):
        return _items(key, value, lambda item: isinstance(item, str), "text")
    if key == "role" and value not in get_args(Role):
        raise ValueError(unknown_name("role", str(value), get_args(Role), "exists"))
    if key in ("strict", "effects") and not isinstance(value, bool):
        raise _wrong_type(key, value, "a bool")
    if key in ("name", "rubric", "needs") and not (isinstance(value, str) and value.strip()):
        raise _wrong_type(key, value, "text")
    return value


def _is_precondition(item: object) -> bool:
    return callable(item) or (isinstance(item, str) and bool(item.strip()))


def _items(key: str, value: Any, fits: Callable[[Any], bool], wanted: str) -> tuple[Any, ...]:
    """The items of a keyword that takes several. A lone item may stand without a list."""
    if isinstance(value, str) or callable(value):
        value = [value]
    items = tuple(value)
    for item in items:
        if not fits(item):
            raise _wrong_type(key, item, wanted)
    return items


def _wrong_type(key: str, value: object, wanted: str) -> TypeError:
    return TypeError(f"agent({key}=...) takes {wanted}, not {value!r}")


def _decorated(spec: Spec, function: Any) -> Any:
    """`function`, wrapped so that each call goes through the recorder for its kind."""
    _refuse_misuse(spec, function)
    callee = Callee(spec, function, _local_names(function))
    if type(function) is FunctionType:
        return _DecoratedFunction(callee)
    return _Decorated(callee)


def _refuse_misuse(spec: Spec, function: Any) -> None:
    if isinstance(function, str):
        raise TypeError(f"agent() takes keywords only. Write @agent(name={function!r}).")
    if not isinstance(function, type) and is_runnable(function):
        raise TypeError(
            f"@agent cannot wrap this {type(function).__name__}, since .invoke() would bypass it. "
            "Put @agent directly on the function beneath, or name it in agents=."
        )
    if isinstance(function, type) or not (callable(function) or isinstance(function, classmethod)):
        raise TypeError(f"@agent goes on a function, a method or a callable object: {function!r}")
    if spec.ignore:
        _refuse_unknown_parameters(spec.ignore, function)


def _refuse_unknown_parameters(names: Iterable[str], function: Any) -> None:
    parameters = inspect.signature(getattr(function, "__func__", function)).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return
    for name in names:
        if name != "self" and name not in parameters:
            raise TypeError(unknown_name("parameter", name, parameters, f"in {name_of(function)}"))


def _local_names(function: Any) -> dict[str, Any]:
    """What annotations written as text may refer to in the scopes around the definition."""
    plain = plain_function(function)
    if "<locals>" not in getattr(plain, "__qualname__", ""):
        return {}
    try:
        texts = [each for each in plain.__annotations__.values() if isinstance(each, str)]
    except (AttributeError, NameError):
        return {}
    wanted = set(re.findall(r"\w+", " ".join(texts)))
    names: dict[str, Any] = {}
    frame: Any = sys._getframe()
    while wanted and frame:
        if frame.f_globals is plain.__globals__ and frame.f_locals is not frame.f_globals:
            names |= {name: frame.f_locals[name] for name in wanted.intersection(frame.f_locals)}
            wanted.difference_update(names)
        frame = frame.f_back
    return names


def _recorder_for(callee: Callee) -> Callable[..., Any]:
    """Return the function that makes a step of a call to this kind of function."""
    if callee.is_coroutine:
        return call_coroutine
    if callee.is_generator:
        return call_generator
    if callee.is_async_generator:
        return call_async_generator
    return call_function


class _Bound(wrapt.BoundFunctionWrapper):  # type: ignore[type-arg]
    """A decorated method that has been bound. It pickles and copies as a plain one does."""

    def __reduce_ex__(self, _protocol: Any) -> Any:
        owner = self._self_instance
        if owner is None:
            owner = self._self_owner
        return getattr, (owner, self.__name__)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        find, (owner, name) = self.__reduce_ex__(4)
        return find(deepcopy(owner, memo), name)


class _Decorated(wrapt.FunctionWrapper):  # type: ignore[type-arg]
    """A decorated function. It keeps the name, the signature and the docstring of the original."""

    __bound_function_wrapper__ = _Bound

    # No annotation may stand in this class's body: it would hide the function's own.
    def __init__(self, callee: Callee) -> None:
        record = _recorder_for(callee)
        super().__init__(callee.function, functools.partial(record, callee))
        self._self_callee = callee
        self._self_record = record

    def __culpable_callee__(self) -> Callee:
        return self._self_callee

    def __culpable_spec__(self, not_contracts: tuple[Any, ...]) -> Spec:
        return self._self_callee.spec(not_contracts)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, _memo: Any) -> Any:
        return self

    def __reduce_ex__(self, _protocol: Any) -> Any:
        found: Any = sys.modules.get(getattr(self.__wrapped__, "__module__", None) or "")
        path = getattr(self.__wrapped__, "__qualname__", "")
        for name in path.split("."):
            found = getattr(found, name, None)
        if found is self:
            return path  # By name, as a function would: its own name no longer finds it bare.
        return _decorated, (self._self_callee.declared, self.__wrapped__)


class _DecoratedFunction(_Decorated):
    """A decorated `def` or `lambda`. wrapt would look for its `__self__`, in vain, at each call."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._self_record(self._self_callee, self.__wrapped__, None, args, kwargs)
