"""Finds the ways in which a value of one JSON Schema can break another."""

from collections.abc import Iterator, Mapping
from typing import Any

from culpable._adapt import either, quoted

_DEEPEST = 8
_TYPE_NAMES = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}
_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


class Shape:
    """A part of a schema, with its references followed."""

    def __init__(self, part: Any, root: Mapping[str, Any] | None = None) -> None:
        self.root = part if root is None else root
        for _ in range(_DEEPEST):
            if not (isinstance(part, Mapping) and str(part.get("$ref")).startswith("#")):
                break
            path, part = part["$ref"].split("/")[1:], self.root
            for name in path:
                part = part.get(name, {})
        self.part: Mapping[str, Any] = part if isinstance(part, Mapping) else {}

    def options(self, depth: int = _DEEPEST) -> list["Shape"]:
        """The members of a union, each of one type."""
        members, kinds = self.part.get("anyOf") or self.part.get("oneOf"), self.part.get("type")
        if depth and members:
            shapes = [Shape(member, self.root) for member in members]
            return [option for shape in shapes for option in shape.options(depth - 1)]
        if isinstance(kinds, list) and "enum" not in self.part:
            return [Shape({**self.part, "type": kind}, self.root) for kind in kinds]
        return [self]

    def values(self) -> list[Any] | None:
        """The values that the schema allows, if it lists them."""
        if "const" in self.part:
            return [self.part["const"]]
        return [None] if self.part.get("type") == "null" else self.part.get("enum")

    def properties(self) -> dict[str, "Shape"]:
        return {
            key: Shape(part, self.root) for key, part in self.part.get("properties", {}).items()
        }

    def required(self) -> list[str]:
        return list(self.part.get("required", ()))

    def items(self) -> "Shape | None":
        return Shape(self.part["items"], self.root) if "items" in self.part else None

    def allows(self, value: Any) -> bool:
        from jsonschema import Draft202012Validator

        definitions = {key: self.root[key] for key in ("$defs", "definitions") if key in self.root}
        return Draft202012Validator({**definitions, **self.part}).is_valid(value)

    def takes(self, kind: str) -> bool:
        """Whether the schema allows some value of this type."""
        values = self.values()
        if values is not None:
            return any(_TYPE_NAMES.get(type(value)) == kind for value in values)
        declared = self.part.get("type", kind)
        return bool(declared == kind or (declared, kind) == ("number", "integer"))

    def __str__(self) -> str:
        words: list[str] = []
        for option in self.options():
            values = option.values()
            if values is None:
                words.append(str(option.part.get("type")))
            else:
                words += map(quoted, values)
        return either(words[:12] or ["nothing"])


def breaches(
    made: Shape, wanted: Shape, path: str, only_listed: bool = False, depth: int = _DEEPEST
) -> Iterator[tuple[str, str]]:
    """The path and the reason of each way in which a value of `made` can break `wanted`.

    With `only_listed`, only a value that `made` names counts, such as a `Literal`: a state says
    what all its keys may hold at any time, so it is wider than any writer.
    """
    if not depth:
        return
    for option in made.options():
        kind, values = option.part.get("type"), option.values()
        if values is not None:
            for value in values:
                if not wanted.allows(value) and not (only_listed and value is None):
                    yield path, f"may be {quoted(value)}, expected {wanted}"
        elif kind is not None:
            fitting = [other for other in wanted.options() if other.takes(kind)]
            fits = [
                list(_within_type(option, other, path, only_listed, depth)) for other in fitting
            ]
            if fits:
                yield from min(fits, key=len)
            elif not only_listed:
                yield path, f"may be any {kind}, expected {wanted}"


def _within_type(
    made: Shape, wanted: Shape, path: str, only_listed: bool, depth: int
) -> Iterator[tuple[str, str]]:
    """The breaches between two schemas of the same type."""
    fields = made.properties()
    for key, part in wanted.properties().items():
        if key in fields:
            yield from breaches(fields[key], part, f"{path}.{key}", only_listed, depth - 1)
    items, wanted_items = made.items(), wanted.items()
    if items and wanted_items:
        yield from breaches(items, wanted_items, f"{path}[]", only_listed, depth - 1)
    if not only_listed:
        yield from _looser_limits(made, wanted, path)


def _looser_limits(made: Shape, wanted: Shape, path: str) -> Iterator[tuple[str, str]]:
    """The listed values, required fields and bounds of `wanted` that `made` does not keep to."""
    kind, values, fields = made.part["type"], wanted.values(), made.properties()
    if values is not None and not (kind == "boolean" and len(values) > 1):
        yield path, f"may be any {kind}, expected {wanted}"
    for key in wanted.required():
        # A model's field that has a default is not required, but is always there.
        has_default = key in fields and "default" in fields[key].part
        if fields and key not in made.required() and not has_default:
            yield f"{path}.{key}", "may be missing, but is required"
    for names, sign in ((_LOWER, 1), (_UPPER, -1)):
        limits = [made.part[name] * sign for name in names if name in made.part]
        for name in names:
            if name in wanted.part and all(limit < wanted.part[name] * sign for limit in limits):
                yield path, f"may break the {name} of {wanted.part[name]}"
