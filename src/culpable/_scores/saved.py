"""A tally as JSON data, and back."""

import dataclasses
import functools
import math
from collections import Counter
from typing import Any, get_args, get_origin, get_type_hints

from culpable._model import Json
from culpable._scores.counts import Sum, Table, field_names

_hints = functools.cache(get_type_hints)


def dumped(value: Any) -> Json:
    """Equal counts give equal data. Fields that are as they began are left out."""
    if isinstance(value, Table):
        rows = [[list(key), dumped(value.rows[key])] for key in sorted(value.rows)]
        return {"level": value.level, "rows": rows}
    if isinstance(value, Sum):
        blank = _blank(type(value))  # type: ignore[arg-type]
        fields = ((name, dumped(getattr(value, name))) for name in blank)
        return {name: data for name, data in fields if data != blank[name]}
    if isinstance(value, dict):
        return {str(key): dumped(value[key]) for key in sorted(value)}
    return [dumped(item) for item in value] if isinstance(value, tuple) else value


@functools.cache
def _blank(cls: Any) -> dict[str, Json]:
    names = [each.name for each in dataclasses.fields(cls) if each.compare]
    return {name: dumped(getattr(cls(), name)) for name in names}


def loaded(annotation: Any, data: Json, blank: Any = None) -> Any:
    """Raises `ValueError` if `data` is not what `dumped` gives for that type."""
    origin, args = get_origin(annotation), get_args(annotation)
    if type(None) in args:
        return None if data is None else loaded(args[0], data)
    if origin is Table:
        return _table(args[0], _a(dict, data), blank)
    if origin is Counter:
        buckets = {int(key): loaded(int, count) for key, count in _a(dict, data).items()}
        if any(abs(bucket) > 10_000 for bucket in buckets):
            raise ValueError("a latency is out of range")
        return Counter(buckets)
    if origin is dict:
        return {key: loaded(args[1], item) for key, item in _a(dict, data).items()}
    if origin is tuple:
        kinds = args[:1] * len(_a(list, data)) if ... in args else args
        return tuple(loaded(*pair) for pair in zip(kinds, _a(list, data), strict=True))
    if issubclass(annotation, Sum):
        value = annotation()
        for name in _a(dict, data).keys() & field_names(annotation):
            setattr(value, name, loaded(_hints(annotation)[name], data[name], getattr(value, name)))
        return value
    if annotation is float and type(data) in (int, float) and abs(data) < math.inf:
        return data
    if annotation is int and not abs(_a(int, data)) < 2**63:
        raise ValueError("a count is out of range")
    return _a(annotation, data)


def _table(row: Any, data: dict[str, Json], table: Table[Any]) -> Table[Any]:
    table.coarsen(max(loaded(int, data.get("level")), 0))
    for key, fields in (_a(list, each) for each in _a(list, data.get("rows"))):
        table.rows[loaded(tuple[str, ...], key)] = loaded(row, fields)
    return table


def _a(kind: type, data: Json) -> Any:
    if type(data) is not kind:
        raise ValueError(f"expected {kind.__name__}, got {type(data).__name__}")
    return data
