"""From recorded JSON back to the values that code expects."""

import builtins
import contextlib
import copy
import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pydantic
import typing_extensions

from culpable._model import Json
from culpable._model.errors import subclasses
from culpable._model.frameworks import is_framework_class, langchain_message_from
from culpable._model.snapshot import snapshot
from culpable._model.text import either, one_line
from culpable._model.values.marks import marks_in
from culpable._model.values.messages import is_message
from culpable._model.values.paths import same
from culpable._recording.callee import describe

_LOST = {"cut": "was cut from the record", "redacted": "was redacted"}
_WRAPPERS = (typing.Annotated, typing.Required, typing.NotRequired, typing_extensions.ReadOnly)
_MADE_BY_US = "_culpable_rebuilt"


class Unusable(ValueError):
    """A recorded value cannot stand in for the real one. The message says why."""


def rebuilt(value: Json, annotation: Any = Any, what: str = "the value") -> Any:
    """Return a fresh object of the annotated type whose snapshot is `value`.

    A part that does not fit its type stays as JSON: it may be the very fault under test.

    Raises:
        Unusable: If part of it is not on record. `what` names it in the message.
    """
    marks = marks_in(value)
    if marks:
        why = {_LOST.get(kind, "has no JSON form") for kind in marks}
        raise Unusable(one_line(f"part of {what} {either(sorted(why))}"))
    return _built(value, annotation)


def supplied(value: object, annotation: Any = Any, what: str = "the value") -> Any:
    """Return a fresh copy of a user's value, which may be an object or its JSON form."""
    if _is_json(value):
        return rebuilt(value, annotation, what)
    try:
        return copy.deepcopy(value)
    except Exception:  # It holds a lock or a client.
        return value


def _is_json(value: object) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_is_json, value))
    return type(value) in (str, int, float, bool, type(None))


def _built(value: Json, declared: Any) -> Any:
    if value is None:
        return None
    declared = getattr(declared, "__value__", declared)  # A `type` statement.
    origin, args = typing.get_origin(declared), typing.get_args(declared)
    if origin in _WRAPPERS:
        return _built(value, args[0])
    message = langchain_message_from(value)
    if message is not None and (origin or declared) is not dict:
        return message
    if origin in (typing.Union, types.UnionType):
        options = [_built(value, kind) for kind in args]
        fitting = (made for made, kind in zip(options, args, strict=True) if _is_a(made, kind))
        return next(fitting, options[0])
    if isinstance(value, dict) and typing_extensions.is_typeddict(declared):
        hints = hints_of(declared)
        return {key: _built(item, hints.get(key, Any)) for key, item in value.items()}
    if isinstance(value, dict) and _is_subclass(origin, Mapping) and args[:1] == (str,):
        return {key: _built(item, args[-1]) for key, item in value.items()}
    if isinstance(value, list) and args and origin in (list, Sequence):
        return [_built(item, args[0]) for item in value]
    return _instance_or_json(value, declared)


def _instance_or_json(value: Json, declared: Any) -> Any:
    """Return an instance of `declared` that has this snapshot, or else a copy of the JSON."""
    # `{"role": "user", ...}` would fit any message class, and take on that class's speaker.
    is_plain_message = is_message(value) and "role" in value and is_framework_class(declared)
    if declared not in (Any, object, dict, list, str) and not is_plain_message:
        for build in (_validated, _constructed):
            with contextlib.suppress(Exception):  # Validators are the user's code.
                made = build(value, declared)
                if same(snapshot(made), value) or _only_adds_defaults(made, value):
                    return made
    if isinstance(value, dict):
        return {key: _built(item, Any) for key, item in value.items()}
    return [_built(item, Any) for item in value] if isinstance(value, list) else value


def _validated(value: Json, declared: Any) -> Any:
    adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(declared)
    return adapter.validate_python(_built(value, Any), by_alias=True, by_name=True)


def _constructed(value: Json, declared: Any) -> Any:
    """Build an object field by field, past validators that may have changed it once already."""
    hints = hints_of(declared)
    fields = {name: _built(item, hints[name]) for name, item in value.items()}
    if hasattr(declared, "model_construct"):
        if fields.keys() != declared.model_fields.keys():
            raise ValueError("it never was one")
        return declared.model_construct(**fields)
    return declared(**fields) if hasattr(declared, "__dataclass_fields__") else fields


def _only_adds_defaults(made: object, value: Json) -> bool:
    """Whether a model is `value` with more fields. A user leaves out those that have defaults."""
    full = snapshot(made)
    is_model = isinstance(value, dict) and isinstance(full, dict) and not isinstance(made, dict)
    return is_model and _is_part_of(value, full)


def _is_part_of(part: Json, whole: Json) -> bool:
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(key in whole and _is_part_of(item, whole[key]) for key, item in part.items())
    if isinstance(part, list) and isinstance(whole, list):
        return len(part) == len(whole) and all(map(_is_part_of, part, whole))
    return bool(part == whole)


def _is_a(value: object, declared: Any) -> bool:
    kind = typing.get_origin(declared) or declared
    kind = dict if typing_extensions.is_typeddict(kind) else kind
    return _is_subclass(type(value), kind)


def _is_subclass(kind: Any, base: Any) -> bool:
    try:
        return issubclass(kind, base)
    except TypeError:
        return False


def hints_of(declared: Any) -> dict[str, Any]:
    """Return the types of a class's fields, or none if they cannot be resolved."""
    try:
        if isinstance(declared, type) and issubclass(declared, pydantic.BaseModel):
            return {name: field.annotation for name, field in declared.model_fields.items()}
        return typing.get_type_hints(declared)
    except Exception:
        return {}


def arguments_for(
    function: Callable[..., Any], input: Json
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the arguments of the call that was recorded with `input`, or raise `Unusable`."""
    name, signature, _ = describe(function)
    if signature.lone:
        given = {signature.lone: input}
    elif isinstance(input, dict) or not signature.data:
        given = dict(input) if signature.data else {}
    else:
        raise Unusable(one_line(f"{name} takes several arguments, but one was recorded"))
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    has_rest = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in signature.data)
    for parameter in signature.data:
        kind, declared = parameter.kind, signature.annotation(parameter.name)
        if kind is parameter.VAR_KEYWORD:
            for key, value in given.items():
                kwargs[key] = rebuilt(value, declared, f"the argument {key!r}")
        elif kind is parameter.VAR_POSITIONAL:
            args += [rebuilt(value, declared) for value in given.pop(parameter.name, None) or ()]
        elif kind is parameter.POSITIONAL_ONLY or (
            kind is parameter.POSITIONAL_OR_KEYWORD and (has_rest or _is_first(parameter, function))
        ):
            args.append(_take_argument(parameter, declared, given))
        else:
            kwargs[parameter.name] = _take_argument(parameter, declared, given)
    return tuple(args), kwargs


def _is_first(parameter: inspect.Parameter, function: Callable[..., Any]) -> bool:
    """Whether it is the first, which goes by position: a wrapper may call it something else."""
    return next(iter(inspect.signature(function).parameters), None) == parameter.name


def _take_argument(parameter: inspect.Parameter, declared: Any, given: dict[str, Json]) -> Any:
    """Remove a parameter's value from the recorded ones, and return it rebuilt."""
    name, default = parameter.name, parameter.default
    if name not in given:
        if default is parameter.empty:
            raise Unusable(f"the argument {name!r} was not recorded")
        return default
    value = given.pop(name)
    # A client or a key is not on record, but the function may bring its own.
    may_be_the_default = default is not parameter.empty and marks_in(value)
    if may_be_the_default and snapshot({name: default}) == {name: value}:
        return default
    return rebuilt(value, declared, f"the argument {name!r}")


def error_from(text: str) -> Exception:
    """Return an exception that reads as `text`, and is of the type it names if that is loaded."""
    name, _, message = text.partition(": ")
    kinds = [kind for kind in subclasses(Exception) if kind.__name__ == name]
    kinds = [kind for kind in kinds if not hasattr(kind, _MADE_BY_US)]
    builtin: Any = getattr(builtins, name, None)
    if _is_subclass(builtin, Exception):
        kinds = [builtin]
    # Libraries reuse names, and the caller may catch any one of them.
    for bases in (tuple(kinds), *((kind,) for kind in kinds)):
        with contextlib.suppress(Exception):
            members = {"__str__": lambda _: message, _MADE_BY_US: True}
            kind: Any = type(name, bases or (Exception,), members)
            error: Exception = kind.__new__(kind)
            error.args = (message,)
            return error
    return Exception(text)
