"""A scorecard's counts as JSON data, and back. Those of an earlier release are upgraded here.

JSON has only text for keys, so this module alone spells out the keys that are tuples in memory:

| in memory | saved |
|---|---|
| `Stop("draft", repeated=True)` | `"draft\\0"` |
| the size `("list", 3)` | `"list 3"` |
| `Source` | `"*"`, `"=id"`, `"text"` or `"goods + tax"` |
| `Pair` | `'["theft", 90]'` |
"""

import dataclasses
import functools
import json
import math
import re
from collections import Counter
from typing import Any, get_args, get_origin, get_type_hints

from culpable._model import Json
from culpable._scores.baseline.lookups import PAIRED, Pair, pair
from culpable._scores.baseline.sample import Sample
from culpable._scores.baseline.sources import ANYWHERE, ARGUMENT, SOURCE, UNCHANGED, WITHIN, Source
from culpable._scores.counts import Occurrences, Stop, Sum, Table, field_names
from culpable._scores.shapes import Size
from culpable._scores.tally import GOOD, Tally

_REPEATED = "\0"
_OPERATOR = re.compile(r" ([-+*]) ")
_HIGHEST_BUCKET = 10_000
_hints = functools.cache(get_type_hints)


def encode(tally: Tally, sample: Sample) -> dict[str, Json]:
    """Return a scorecard's counts as JSON data, which is equal for equal counts."""
    # `good` is written even if it is empty, since its absence calls for an upgrade.
    data: dict[str, Json] = {"good": {}} | _dumped(tally)
    if sample != Sample():
        data["sample"] = _dumped(sample)
    return data


def decode(data: Json) -> tuple[Tally, Sample]:
    """Return the counts that were saved as `data`. Raise `ValueError` if it holds none."""
    tally: Tally = _loaded(Tally, data)
    tally.routes.rekey(lambda key: tuple(map(_stop_in, key)))
    if "good" not in data and not any(shape.sizes for shape in tally.shapes.rows.values()):
        _upgrade_from_first_release(tally)
    sample: Sample = _loaded(Sample, data.get("sample", {}))
    for habits in sample.strata.values():
        for key, habit in habits.habits.rows.items():
            if habit.ways:
                habit.ways = {_way_in(str(way), key[1]): n for way, n in habit.ways.items()}
    return tally, sample


def _upgrade_from_first_release(tally: Tally) -> None:
    """Let all the runs stand for the good ones, which the first release did not count apart."""
    good = Occurrences.total_of(seen for key, seen in tally.statuses.rows.items() if key[0] in GOOD)
    if good.count:
        tally.good.runs.merge(good)
        tally.good.shapes.merge(tally.shapes)
        for key, node in tally.nodes.rows.items():
            tally.good.agents[key].merge(node.runs)
            for version, seen in node.versions.rows.items():
                tally.good.versions[*key, *version].merge(seen)


def _text_of(key: object) -> str:
    match key:
        case Stop(agent, repeated):
            return agent + _REPEATED if repeated else agent
        case Source() if key == ANYWHERE:
            return "*"
        case Source():
            return f"={key}" if key.how == UNCHANGED else str(key)
        case Pair(label, result):
            return json.dumps([label, result])
        case (measure, octave):
            return f"{measure} {octave}"
    return str(key)


def _stop_in(text: str) -> Stop:
    return Stop(text.removesuffix(_REPEATED), text.endswith(_REPEATED))


def _size_in(text: str) -> Size:
    measure, _, octave = text.partition(" ")
    return measure, int(octave)


def _way_in(text: str, question: str) -> str | Source | Pair:
    if question in PAIRED:
        label, result = _expect(list, json.loads(text))
        if isinstance(label, dict | list) or isinstance(result, dict | list):
            raise ValueError("a label or its result is no single value")
        return pair(label, result)
    if question not in (SOURCE, ARGUMENT):
        return text
    if text == "*":
        return ANYWHERE
    if text.startswith("="):
        return Source(UNCHANGED, (text[1:],))
    parts = _OPERATOR.split(text)
    if len(parts) == 1:
        return Source(WITHIN, (text,))
    return Source(parts[1], tuple(parts[::2]))


def _dumped(value: Any) -> Json:
    """Return counts as JSON data. Fields at their defaults are left out."""
    if isinstance(value, Table):
        rows = [[list(map(_text_of, key)), _dumped(value.rows[key])] for key in sorted(value.rows)]
        return {"level": value.level, "rows": rows}
    if isinstance(value, Sum):
        defaults = _defaults(type(value))  # type: ignore[arg-type]
        fields = {name: _dumped(getattr(value, name)) for name in defaults}
        return {name: data for name, data in fields.items() if data != defaults[name]}
    if isinstance(value, Counter):
        return {str(bucket): value[bucket] for bucket in sorted(value)}
    if isinstance(value, dict):
        return {_text_of(key): _dumped(value[key]) for key in sorted(value, key=_text_of)}
    if isinstance(value, tuple):
        return [_dumped(item) for item in value]
    return value


@functools.cache
def _defaults(cls: Any) -> dict[str, Json]:
    """Return the fields of a class that are saved, each with its default as JSON data."""
    names = [each.name for each in dataclasses.fields(cls) if each.compare]
    return {name: _dumped(getattr(cls(), name)) for name in names}


def _loaded(annotation: Any, data: Json, default: Any = None) -> Any:
    """Return `data` as a value of this type. A table is read into its field's `default`."""
    origin, args = get_origin(annotation), get_args(annotation)
    if type(None) in args:
        return None if data is None else _loaded(args[0], data)
    if origin is Table:
        return _filled(default, args[0], _expect(dict, data))
    if origin is Counter:
        buckets = {int(key): _loaded(int, count) for key, count in _expect(dict, data).items()}
        if any(abs(bucket) > _HIGHEST_BUCKET for bucket in buckets):
            raise ValueError("a latency is out of range")
        return Counter(buckets)
    if origin is dict:
        key_in = _size_in if args[0] == Size else str
        return {key_in(key): _loaded(args[1], item) for key, item in _expect(dict, data).items()}
    if origin is tuple:
        items = _expect(list, data)
        if ... in args:
            return tuple(_loaded(args[0], item) for item in items)
        return tuple(_loaded(kind, item) for kind, item in zip(args, items, strict=True))
    if issubclass(annotation, Sum):
        value, hints = annotation(), _hints(annotation)
        for name in _expect(dict, data).keys() & field_names(annotation):
            setattr(value, name, _loaded(hints[name], data[name], getattr(value, name)))
        return value
    return _scalar(annotation, data)


def _scalar(annotation: type, data: Json) -> Json:
    if annotation is float and type(data) in (int, float) and abs(data) < math.inf:
        return data
    if annotation is int and abs(_expect(int, data)) >= 2**63:
        raise ValueError("a count is out of range")
    return _expect(annotation, data)


def _filled(table: Table[Any], row_type: Any, data: dict[str, Json]) -> Table[Any]:
    table.coarsen(max(_loaded(int, data.get("level")), 0))
    for row in _expect(list, data.get("rows")):
        key, fields = _expect(list, row)
        table.rows[_loaded(tuple[str, ...], key)] = _loaded(row_type, fields)
    return table


def _expect(kind: type, data: Json) -> Any:
    if type(data) is not kind:
        raise ValueError(f"expected {kind.__name__}, got {type(data).__name__}")
    return data
