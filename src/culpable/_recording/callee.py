"""What is known about one decorated function."""

import functools
import inspect
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import CodeType, FunctionType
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
        key: object = type(function)
        if injected:
            key = key, injected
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
        """Return a call's `Step.owner`. A method with its own `name=` needs no class before it."""
        owner = self.written_in if instance is None else owner_of(instance)
        is_alone = self.is_named and owner in (self.written_in, name_of(self.function))
        if is_alone or owner == self.declared.name:
            return None
        return owner

    def spec(self, not_contracts: tuple[Any, ...]) -> Spec:
        """Return its spec. The annotations among `not_contracts` make no contract."""
        function = self.function
        if isinstance(function, classmethod):
            function = function.__func__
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


def _callees() -> list[Callee]:
    """Return every decorated function that still exists."""
    return list(filter(None, [find() for find in _decorated.copy()]))


def has_guarded_functions() -> bool:
    """Whether any function has been decorated with `requires` or `retries`."""
    return any(each.declared.is_guarded for each in _callees())


def decorated_names() -> set[str]:
    """Return every name of the functions that have been decorated, whether or not they have run."""
    names: set[str] = set()
    for each in _callees():
        names.update(names_for(each.declared.name, each.declared.aliases, each.written_in))
    return names


def callee_around(function: object, name: str) -> Callee | None:
    """Return the decorator around a function or a bound method, the one of this name if it can."""
    unbound = getattr(function, "__func__", function)
    found = [each for each in _callees() if each.function is function or each.function is unbound]
    for each in found:
        if each.declared.name == name:
            return each
    return found[0] if found else None


def callee_of(function: object) -> Callee | None:
    """Return what is known about a decorated function, or `None` for any other object."""
    find = getattr(function, "__culpable_callee__", None)
    if not find or isinstance(function, type):
        return None
    found = find()
    return found if isinstance(found, Callee) else None


def _bound_to(function: Any) -> object:
    """Return the object behind a bound method or a callable instance."""
    while type(function) is functools.partial:
        function = function.func
    if inspect.ismethod(function):
        return function.__self__
    if is_own_module(type(function).__module__):
        return function
    return None


def name_of(function: Any) -> str:
    """Return the name of a function, of the function inside a partial, or of an object's class."""
    while not hasattr(function, "__name__") and hasattr(function, "func"):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


_described: weakref.WeakKeyDictionary[CodeType, tuple[Signature, bool]] = (
    weakref.WeakKeyDictionary()
)


def describe(function: Any) -> tuple[str, Signature, bool]:
    """Return the name and the signature of the function that a run calls, and whether it is async.

    Raises:
        TypeError: If it cannot be called.
    """
    # Reading a signature costs more than the rest of a short run. A closure's code outlives it.
    if type(function) is FunctionType and _is_all_in_its_code(function):
        known = _described.get(function.__code__)
        if known is None:
            known = _described[function.__code__] = _signature_and_kind(function)
        return function.__name__, *known
    callee = callee_of(function)
    if callee:
        _, signature = callee.resolved(getattr(function, "__wrapped__", function))
        return callee.declared.name, signature, callee.is_coroutine
    if not callable(function):
        message = f"A run needs a function to call, not a {type(function).__name__}."
        if inspect.isawaitable(function):
            message += " Pass the function and its arguments, not its result."
        raise TypeError(message)
    return name_of(function), *_signature_and_kind(function)


def _is_all_in_its_code(function: FunctionType) -> bool:
    """Whether a function has no defaults and no attributes, which could change its signature."""
    return not (function.__defaults__ or function.__kwdefaults__ or function.__dict__)


def _signature_and_kind(function: Any) -> tuple[Signature, bool]:
    return Signature(function, (), {}), inspect.iscoroutinefunction(plain_function(function))
