"""What is known about one decorated function."""

import inspect
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import FunctionType
from typing import Any

from culpable._frameworks import injected_keywords
from culpable._recording.signature import Signature, plain_function
from culpable._spec import Spec


class Callee:
    def __init__(self, spec: Spec, function: Any, names: Mapping[str, Any]) -> None:
        self.declared = spec if spec.name else replace(spec, name=name_of(function))
        self.function = function
        plain = plain_function(function)
        self.is_generator = inspect.isgeneratorfunction(plain)
        self.is_async_generator = inspect.isasyncgenfunction(plain)
        self.is_coroutine = inspect.iscoroutinefunction(plain)
        self.has_no_contract = False
        """Known, from the first call on, to have nothing to check outside a run."""
        self._names = names
        self._resolved: dict[object, tuple[Spec, Signature]] = {}

    def resolved(
        self, function: Callable[..., Any], kwargs: Mapping[str, Any] | None = None
    ) -> tuple[Spec, Signature]:
        """The spec and signature of `function`: the decorated one, bound or not.

        Annotations are read at the first call, when what they refer to exists.
        """
        injected = injected_keywords(kwargs) if kwargs else ()
        key = (type(function), injected) if injected else type(function)
        try:
            return self._resolved[key]
        except KeyError:
            signature = Signature(function, self.declared.ignore + injected, self._names)
            spec = self._spec(signature, ())
            self.has_no_contract = not (spec.accepts or spec.returns)
            return self._resolved.setdefault(key, (spec, signature))

    def spec(self, not_contracts: tuple[Any, ...]) -> Spec:
        function = self.function
        function = function.__func__ if isinstance(function, classmethod) else function
        return self._spec(Signature(function, self.declared.ignore, self._names), not_contracts)

    def _spec(self, signature: Signature, not_contracts: tuple[Any, ...]) -> Spec:
        spec, streams = self.declared, self.is_generator or self.is_async_generator
        return replace(
            spec,
            accepts=spec.accepts or signature.accepts(not_contracts),
            returns=spec.returns or signature.returns(not_contracts, streams),
        )


def name_of(function: Any) -> str:
    while not hasattr(function, "__name__") and hasattr(function, "func"):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


_Description = tuple[str, Signature, bool]
_described: weakref.WeakKeyDictionary[Any, _Description] = weakref.WeakKeyDictionary()


def describe(function: Any) -> _Description:
    """The name and signature of the function that a run calls, and whether it is async."""
    if callee := callee_of(function):
        _, signature = callee.resolved(getattr(function, "__wrapped__", function))
        return callee.declared.name, signature, callee.is_coroutine
    if not callable(function):
        hint = " Pass the function and its arguments, not its result." * inspect.isawaitable(
            function
        )
        raise TypeError(f"A run needs a function to call, not a {type(function).__name__}.{hint}")
    # Reading a signature costs more than the rest of a short run. Its code outlives a closure.
    plain = type(function) is FunctionType and not (
        function.__defaults__ or function.__kwdefaults__ or vars(function)
    )
    if plain and (known := _described.get(function.__code__)):
        return function.__name__, known[1], known[2]
    is_async = inspect.iscoroutinefunction(plain_function(function))
    description = name_of(function), Signature(function, (), {}), is_async
    if plain:
        _described[function.__code__] = description
    return description


def callee_of(function: object) -> Callee | None:
    """What to set `OpenStep.absorbs` to, so that this decorated function is not a second step."""
    find = getattr(function, "__culpable_callee__", None)
    found = find() if find and not isinstance(function, type) else None
    return found if isinstance(found, Callee) else None
