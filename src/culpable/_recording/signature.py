"""What a function's signature says: which arguments are data, and their contracts."""

import dataclasses
import inspect
import typing
from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from typing import Any

from culpable._contracts import Contract
from culpable._model.frameworks import is_framework_class, is_injected, is_runnable
from culpable._model.snapshot.redaction import Rule, keys_in_rules
from culpable._model.snapshot.secrets import is_secret, plain_key

_Parameter = inspect.Parameter
_BY_POSITION = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)
_OPTIONAL: Any = typing.Optional
_ANYTHING = inspect.signature(lambda *args, **kwargs: None)


class SecretArgument:
    """A lone argument whose parameter's name says that it is secret."""

    def __init__(self, value: object) -> None:
        self._value = value

    def get_secret_value(self) -> object:
        return self._value


class Signature:
    """Turns a call's arguments into a step's input, and annotations into contracts."""

    def __init__(
        self, function: Callable[..., Any], ignore: Iterable[str], names: Mapping[str, Any]
    ) -> None:
        """`names` are the local names that annotations written as text may need."""
        try:
            self._signature = inspect.signature(function)
        except (TypeError, ValueError):  # Some builtins have none.
            self._signature = _ANYTHING
        self._globals = getattr(inspect.unwrap(plain_function(function)), "__globals__", {})
        self._names = names
        everything = list(self._signature.parameters.values())
        self._positional = [p.name for p in everything if p.kind in _BY_POSITION]
        self._not_data = {*ignore, *(p.name for p in everything if self._is_injected(p))}
        self.takes_self = self._positional[:1] in (["self"], ["cls"])
        """It is a method that was not bound, as under another decorator."""
        if self.takes_self:
            self._not_data.add(self._positional[0])

        self.data = [p for p in everything if p.name not in self._not_data]
        """The parameters whose arguments are recorded."""
        self._defaults = {p.name: p.default for p in self.data if p.default is not p.empty}
        self._rest = next((p.name for p in self.data if p.kind is p.VAR_POSITIONAL), None)
        """The name of `*args`."""
        self._order = [p.name for p in self.data if p.kind is not p.VAR_KEYWORD]
        takes_any_keyword = len(self._order) < len(self.data)
        self.has_several = len(self.data) > 1 and not takes_any_keyword
        """Its input is a mapping, whose keys are always the same."""
        self.lone: str | None = None
        """The name of the one data parameter, if there is just one."""
        if len(self.data) == 1 and not takes_any_keyword:
            self.lone = self.data[0].name
        self._is_secret = self.lone is not None and is_secret(self.lone)
        self._input_comes_first = self._positional[:1] == [self.lone] and not self._is_secret

    def _is_injected(self, parameter: _Parameter) -> bool:
        written = parameter.annotation
        if written is parameter.empty:
            return False
        return is_injected(written, self.annotation(parameter.name))

    def input_of(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], rules: Sequence[Rule] = ()
    ) -> object:
        """Return the one data argument, or a mapping by name. A wrong call raises nothing.

        `rules` are a monitor's `redact=`, whose keys may name that one argument.
        """
        if rules and self.lone and plain_key(self.lone) in keys_in_rules(rules):
            return SecretArgument(self.input_of(args, kwargs))
        if self._input_comes_first and args:
            return args[0]
        if not self.data:
            return None
        given = self._defaults | dict(zip(self._positional, args, strict=False)) | kwargs
        if self._rest:
            given[self._rest] = args[len(self._positional) :]
        if self.lone:
            value = given.get(self.lone)
            if self._is_secret:
                return SecretArgument(value)
            return value
        named = {name: given[name] for name in self._order if name in given}
        return named | {key: value for key, value in kwargs.items() if key not in self._not_data}

    def annotation(self, parameter: str) -> Any:
        """The type of a parameter, or of `return`. `Any` if it has none that can be resolved."""
        if parameter == "return":
            written = self._signature.return_annotation
        else:
            written = self._signature.parameters[parameter].annotation
        if written is _Parameter.empty:
            return Any
        holder = type("Holder", (), {"__annotations__": {"it": written}})
        try:
            return typing.get_type_hints(holder, self._globals, self._names, True)["it"]
        except Exception:  # Imported only for type checkers, say.
            return Any

    def accepts(self, not_contracts: tuple[Any, ...]) -> Contract | None:
        """Return the contract that the pydantic models in the parameters' annotations make."""
        fields = {}
        for parameter in self.data:
            declared = self.annotation(parameter.name)
            if parameter.kind is parameter.VAR_KEYWORD or not _has_model(declared, not_contracts):
                continue
            if parameter.name == self._rest:
                declared = list[declared]  # type: ignore[valid-type]
            if parameter.default is None:
                declared = _OPTIONAL[declared]
            fields[parameter.name] = declared
        if not fields:
            return None
        if self.lone:
            return _contract(fields[self.lone])

        from culpable._contracts.by_type import typed_dict

        return _contract(typed_dict("Arguments", fields))

    def returns(self, not_contracts: tuple[Any, ...], generator: bool) -> Contract | None:
        """Return the contract that a pydantic model in the return annotation makes."""
        declared = self.annotation("return")
        if generator:
            origin, args = typing.get_origin(declared), typing.get_args(declared)
            is_stream = isinstance(origin, type) and issubclass(origin, Iterable | AsyncIterable)
            if not (is_stream and args):
                return None
            declared = list[args[0]]  # type: ignore[valid-type]
        if not _has_model(declared, not_contracts):
            return None
        return _contract(declared)


def plain_function(function: Any) -> Any:
    """What really runs when a partial, a static or class method or an instance is called."""
    while True:
        if isinstance(function, staticmethod | classmethod) or inspect.ismethod(function):
            function = function.__func__
        elif hasattr(function, "func") and hasattr(function, "keywords"):
            function = function.func
        elif inspect.isroutine(function) or isinstance(function, type) or not callable(function):
            return function
        else:
            return type(function).__call__


def _has_model(declared: Any, not_contracts: tuple[Any, ...]) -> bool:
    """Whether an annotation is a pydantic model of the application's, or has one inside it."""
    origin = typing.get_origin(declared)
    if any(declared is each for each in not_contracts):
        return False
    if origin is None:
        # A LangChain chat model is a pydantic model too, and a message often comes as a tuple.
        is_model = hasattr(declared, "__pydantic_validator__") and isinstance(declared, type)
        return is_model and not is_framework_class(declared) and not is_runnable(declared)
    if origin in (type, Callable, typing.Literal) or dataclasses.is_dataclass(origin):
        return False
    args = typing.get_args(declared)
    if origin is typing.Annotated:
        args = args[:1]
    return any(_has_model(arg, not_contracts) for arg in args)


def _contract(declared: Any) -> Contract | None:
    try:
        return Contract(declared, implied=True)
    except TypeError:  # A model beside something that pydantic cannot validate.
        return None
