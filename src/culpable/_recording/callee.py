"""What is known about one decorated function."""

import functools
import inspect
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import FunctionType
from typing import Any

from culpable._contracts.spec import Spec
from culpable._model.bytecode import is_own_module
from culpable._model.frameworks import injected_keywords
from culpable._model.run import names_for
from culpable._model.snapshot.attributes import class_around, owner_of
from culpable._model.sources import source_of
from culpable._recording.signature import Signature, plain_function
from culpable._recording.tries import FEEDBACK
from culpable._runtime import settings

# Not a `WeakSet`, which cannot be read while another thread adds to it.
_decorated: "set[weakref.ref[Callee]]" = set()


class Callee:
    """One decorated function: its spec, its signature and its kind. `@agent` makes it once."""

    def __init__(self, spec: Spec, function: Any, names: Mapping[str, Any]) -> None:
        name = spec.name or name_of(function)
        self.declared = replace(spec, name=name, source=source_of(function))
        self.function = function
        plain = plain_function(function)
        self.is_generator = inspect.isgeneratorfunction(plain)
        self.is_async_generator = inspect.isasyncgenfunction(plain)
        self.is_coroutine = inspect.iscoroutinefunction(plain)
        self.is_named = bool(spec.name) and spec.name != name_of(function)
        self.plain = plain
        self.written_in = class_around(plain)
        """The class in whose body it stands."""
        self.bound_to = _bound_to(function)
        self.may_be_method = bool(self.written_in) or self.bound_to is not None
        self.is_idle_outside_a_run = False
        """Known, from the first call on, to have nothing to check or to note outside a run."""
        self.has_strayed = False
        self._names = names
        self._not_data = (*spec.ignore, FEEDBACK) if spec.retries else spec.ignore
        self._resolved: dict[object, tuple[Spec, Signature]] = {}
        _decorated.add(weakref.ref(self, _decorated.discard))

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
            signature = Signature(function, self._not_data + injected, self._names)
            spec = self._spec(signature, ())
            # An action outside any run is noted, so that a replay does not repeat it unawares.
            may_act = spec.effects or spec.role == "tool"
            self.is_idle_outside_a_run = not (may_act or is_held_outside_a_run(spec))
            return self._resolved.setdefault(key, (spec, signature))

    def owner(self, instance: object) -> str | None:
        """The owner of a call. A `name=` stands alone, unless it is shared by more than a class."""
        owner = self.written_in if instance is None else owner_of(instance)
        is_alone = self.is_named and owner in (self.written_in, name_of(self.function))
        return None if is_alone or owner == self.declared.name else owner

    def spec(self, not_contracts: tuple[Any, ...]) -> Spec:
        function = self.function
        function = function.__func__ if isinstance(function, classmethod) else function
        return self._spec(Signature(function, self._not_data, self._names), not_contracts)

    def _spec(self, signature: Signature, not_contracts: tuple[Any, ...]) -> Spec:
        spec, streams = self.declared, self.is_generator or self.is_async_generator
        return replace(
            spec,
            argument=signature.lone,
            accepts=spec.accepts or signature.accepts(not_contracts),
            returns=spec.returns or signature.returns(not_contracts, streams),
        )


def is_held_outside_a_run(spec: Spec) -> bool:
    """Whether a call that is in no run has anything to be checked."""
    if spec.accepts or spec.returns or spec.is_guarded:
        return True
    if not spec.checks:
        return False
    return settings.flag("STRICT") if spec.strict is None else spec.strict


def has_guarded_functions() -> bool:
    """Whether any function has been decorated with `requires` or `retries`."""
    callees = [find() for find in _decorated.copy()]
    return any(each.declared.is_guarded for each in filter(None, callees))


def decorated_names() -> set[str]:
    """Every name of the functions that have been decorated, whether or not they have run."""
    callees = [find() for find in _decorated.copy()]
    return {
        name
        for each in filter(None, callees)
        for name in names_for(each.declared.name, each.declared.aliases, each.written_in)
    }


def callee_around(function: object, name: str) -> Callee | None:
    """The decorator of this name around a function, or around a method that has been bound."""
    bare = (function, getattr(function, "__func__", function))
    callees = filter(None, [find() for find in _decorated.copy()])
    found = [each for each in callees if any(each.function is one for one in bare)]
    return next((each for each in found if each.declared.name == name), next(iter(found), None))


def _bound_to(function: Any) -> object:
    """The object behind a bound method or a callable instance."""
    while type(function) is functools.partial:
        function = function.func
    if inspect.ismethod(function):
        return function.__self__
    return function if is_own_module(type(function).__module__) else None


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
