"""Writes norms as pydantic models and type annotations."""

import keyword
import re

from pydantic import BaseModel

from culpable._model.snapshot.secrets import is_secret
from culpable._scores.baseline.norms import Norm, Options, is_message_shape
from culpable._scores.baseline.rules import FEWEST_RUNS, Rule
from culpable._scores.baseline.suggest.source import (
    WIDTH,
    Names,
    bracketed,
    camel_case,
    snake_case,
    string,
)
from culpable._scores.shapes import value_of

_SCALARS = {"text": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_IN_ANNOTATIONS = ("str", "int", "float", "bool", "list", "dict", "l", "self")
_SETTLED = 5
_MOST_WORDS = 24
_LONGEST_KEY = 48
_LONGEST_ANNOTATION = 44
_PERSONAL = re.compile(
    r"(?i)(?:name|author|owner|sender|recipient|assignee|contact|person|address\d?|street|phone"
    r"|auth|key|pin|login|pass)s?$"
)
_NOTE = re.compile(r" +# in [\w, ]+$")
_LABEL = re.compile(r"[^\s]{1,32}(?: [^\s]{1,32})?")


def is_binding(rule: Rule | None) -> bool:
    """Whether a rule is sure enough to stop a run."""
    return rule is not None and rule.speaks(bad=False, is_unseen=not rule.broken)


def held(rule: Rule) -> str:
    return f"in {rule.runs - rule.broken:,} of {rule.runs:,} runs"


class Models:
    """The definitions that a module's annotations need, each before its first use."""

    def __init__(self, names: Names) -> None:
        self.definitions: list[list[str]] = []
        self._names = names
        self._known: dict[tuple[str, ...], str] = {}

    def contract(self, norm: Norm, name: str) -> str | None:
        """Return the annotation of a whole input or output, unless nothing is known of it."""
        annotation = self._annotation(norm, name, "")
        return None if annotation in ("Any", "None") else annotation

    def _annotation(self, norm: Norm, name: str, key: str) -> str:
        types, shape = norm.types, norm.shape
        is_partly_hidden = sum(each.count for each in shape.types.values()) < shape.present.count
        if types is None or not types.rule.warns or is_partly_hidden:
            return "Any"
        kinds = set(types.usual if is_binding(types.rule) else types.seen)
        members = []
        if "object" in kinds:
            members.append(self._object(norm, name))
        if "list" in kinds:
            item = self._annotation(norm.items, f"{name}Item", key) if norm.items else "Any"
            members.append(f"list[{item}]")
        if "text" in kinds and norm.words:
            words = _literals(norm.words, key)
            if words:
                members.append(self._alias(name, words, norm.words.rule))
                kinds.remove("text")
        if "number" in kinds:
            kinds.discard("integer")
        members += [written for kind, written in _SCALARS.items() if kind in kinds]
        annotation = " | ".join(members)
        # A field that was always null may be one that no run had a use for yet.
        if annotation == "None" or len(annotation) > _LONGEST_ANNOTATION:
            return "Any"
        return annotation

    def _alias(self, name: str, words: list[str], rule: Rule) -> str:
        known = self._known.get(tuple(words))
        if known is None:
            known = self._known[tuple(words)] = self._names.new(name)
            literal = bracketed(f"{known} = Literal[", words, "]")
            self.definitions.append([f"# The only values {held(rule)}.", *literal])
        return known

    def _object(self, norm: Norm, name: str) -> str:
        if norm.is_by_name or is_message_shape(norm.shape):
            return "dict[str, Any]"
        body = []
        scope = Names(*_IN_ANNOTATIONS, *dir(BaseModel), *norm.fields)
        for key, inner in sorted(norm.fields.items()):
            # A key that few runs have may be data, such as a person's name.
            if inner.shape.present.count >= FEWEST_RUNS and len(string(key)) <= _LONGEST_KEY:
                body += self._field(key, inner, norm.required.get(key), name, scope)
        if not body:
            return "dict[str, Any]"
        same = tuple(filter(None, (_NOTE.sub("", line) for line in body)))
        known = self._known.get(same)
        if known is None:
            known = self._known[same] = self._names.new(name)
            self.definitions.append([f"class {known}(BaseModel):", *body])
        return known

    def _field(
        self, key: str, norm: Norm, required: Rule | None, owner: str, scope: Names
    ) -> list[str]:
        named = camel_case(key, "field") if key.isascii() else f"{owner[:24]}Field"
        annotation = self._annotation(norm, named, key)
        runs = norm.shape.present.count
        if required and is_binding(required):
            note, options = held(required), []
        elif annotation == "Any":
            return []
        else:
            note, options = f"in {runs:,} runs", ["default=None"]
            if not annotation.endswith("None"):
                annotation += " | None"
        if norm.types and is_binding(norm.types.rule) and norm.types.rule.broken:
            note += f", of another type in {norm.types.rule.broken:,}"
        if _is_usable(key):
            default = " = None" if options else ""
            line = [f"    {key}: {annotation}{default}"]
        else:
            name = scope.new(f"field_{snake_case(key, '')[:20].strip('_')}".rstrip("_"))
            options.append(f"alias={string(key)}")
            line = bracketed(f"{name}: {annotation} = Field(", options, ")", "    ")
        beside = f"{line[0]}  # {note}"
        if len(line) == 1 and len(beside) <= WIDTH:
            return [beside]
        return [f"    # {note}", *line]


def _is_usable(key: str) -> bool:
    """Whether a key can name a field, and hides nothing that pydantic or a type needs."""
    is_taken = keyword.iskeyword(key) or key in _IN_ANNOTATIONS or hasattr(BaseModel, key)
    return bool(re.fullmatch(r"(?!model_)[a-z][A-Za-z0-9_]{0,27}", key)) and not is_taken


def _literals(words: Options, key: str) -> list[str]:
    """Return a vocabulary's words as source, or none if it is unsure or may be private."""
    values = [value_of(word) for word in words.usual]
    is_sure = (
        is_binding(words.rule) and words.rarest >= _SETTLED and 2 <= len(values) <= _MOST_WORDS
    )
    are_labels = all(isinstance(each, str) and _LABEL.fullmatch(each) for each in values)
    if not (is_sure and are_labels) or is_secret(key) or _PERSONAL.search(key):
        return []
    written = sorted(map(string, values))
    return written if max(map(len, written)) <= 2 * _LONGEST_KEY - 16 else []
