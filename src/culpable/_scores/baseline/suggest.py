"""Writes what a baseline has learnt as a Python module of contracts and checks."""

import ast
import keyword
import re
from collections.abc import Iterator
from typing import NamedTuple

from pydantic import BaseModel

from culpable._contracts.spec import WILDCARD
from culpable._model.snapshot.secrets import is_secret
from culpable._scores.baseline.learnt import AgentRules, BaselineRules
from culpable._scores.baseline.norms import MARGIN, Norm, Options, is_message_shape
from culpable._scores.baseline.rules import FEWEST_RUNS, Rule
from culpable._scores.baseline.sources import UNCHANGED, SourceRules

_HEAD = '''"""Contracts and checks that `culpable suggest` learnt from {runs:,} good runs.

They say what has happened, not what should. Read them, and loosen or delete what is
only chance. Then pass `agents` to `Monitor(agents=...)` or to `--agents`.
"""'''
_WIDTH = 88
_LONGEST_NAME = 28
_MOST_CHECKS = 4
_WIDEST_RANGE = 6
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


class _Names:
    """The names in one scope."""

    def __init__(self, *taken: str) -> None:
        self._taken = {*keyword.kwlist, *taken}

    def new(self, wanted: str) -> str:
        name, number = wanted, 1
        while name in self._taken:
            number += 1
            name = f"{wanted}{number}"
        self._taken.add(name)
        return name


def module_of(rules: BaselineRules) -> str | None:
    """Return the module's source, or `None` if no agent has a rule."""
    names = _Names("Any", "Literal", "BaseModel", "Field", "Step", "agent", "agents")
    models = _Models(names)
    functions: list[list[str]] = []
    entries: list[str] = []
    for agent in rules.own_agents:
        if agent == WILDCARD:
            continue
        output, others = rules.outputs.get(agent), rules.by_agent.get(agent, AgentRules())
        name = _camel_case(agent, "agent")
        options = models.option("accepts", others.input, f"{name}Input")
        options += models.option("returns", output, f"{name}Output")
        checks = _checks(agent, output, others.sources, names) if output else {}
        if checks:
            functions += checks.values()
            options += _bracketed("checks=[", list(checks), "],", " " * 8)
        if options:
            entries += [f"    {_string(agent)}: agent(", *options, "    ),"]
    if not entries:
        return None
    blocks = [*models.definitions, *functions, ["agents = {", *entries, "}"]]
    body = "\n\n\n".join(map("\n".join, blocks))
    blank_lines = "\n\n" if body.startswith(("class ", "def ")) else "\n"
    return f"{_HEAD.format(runs=rules.runs)}\n\n{_imports(body)}\n{blank_lines}{body}\n"


def _checks(agent: str, output: Norm, sources: SourceRules, names: _Names) -> dict[str, list[str]]:
    """Return the lines of a few checks of an output, by function, the most telling first."""
    fields = dict(_always_there(output, ()))
    prefix = _snake_case(agent, "agent")[:20].strip("_")
    functions: dict[str, list[str]] = {}
    for check in (*_of_sources(fields, sources), *_of_sizes(fields)):
        body = [f"    {line}" for line in (f'"""Held {_held(check.rule)}."""', *check.body)]
        fits = max(map(len, body)) <= _WIDTH
        if fits and _is_binding(check.rule) and len(functions) < _MOST_CHECKS:
            name = names.new(f"{prefix}_{check.name}")
            functions[name] = [f"def {name}(step: Step) -> bool:", *body]
    return functions


def _imports(body: str) -> str:
    used = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}

    def line(module: str, *offered: str) -> str:
        wanted = [name for name in offered if name in used]
        return f"from {module} import {', '.join(wanted)}\n" if wanted else ""

    standard = line("typing", "Any", "Literal")
    third_party = line("culpable", "Step", "agent") + line("pydantic", "BaseModel", "Field")
    return f"{standard}\n{third_party}".strip()


def _is_binding(rule: Rule) -> bool:
    """Whether a rule is sure enough to stop a run."""
    return rule.speaks(bad=False, is_unseen=not rule.broken)


def _held(rule: Rule) -> str:
    """Return a rule's evidence, as in `in 409 of 412 runs`."""
    return f"in {rule.runs - rule.broken:,} of {rule.runs:,} runs"


class _Models:
    """The definitions that a module's annotations need, each before its first use."""

    def __init__(self, names: _Names) -> None:
        self.definitions: list[list[str]] = []
        self._names = names
        self._known: dict[tuple[str, ...], str] = {}

    def option(self, option: str, norm: Norm | None, name: str) -> list[str]:
        """Return the line with `accepts=` or `returns=`, or none if nothing is known."""
        if norm is None or norm.types is None:
            return []
        annotation = self._annotation(norm, name, "")
        if annotation == "Any":
            return []
        return [f"        {option}={annotation},  # {_held(norm.types.rule)}"]

    def _annotation(self, norm: Norm, name: str, key: str) -> str:
        types, shape = norm.types, norm.shape
        is_partly_hidden = sum(each.count for each in shape.types.values()) < shape.present.count
        if types is None or not types.rule.warns or is_partly_hidden:
            return "Any"
        kinds = set(types.usual if _is_binding(types.rule) else types.seen)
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
        """Return the name of a `Literal` of these words, which is defined if it is new."""
        known = self._known.get(tuple(words))
        if known is None:
            known = self._known[tuple(words)] = self._names.new(name)
            literal = _bracketed(f"{known} = Literal[", words, "]")
            self.definitions.append([f"# The only values {_held(rule)}.", *literal])
        return known

    def _object(self, norm: Norm, name: str) -> str:
        """Return the annotation of an object. Models that differ only in their notes are one."""
        if norm.is_by_name or is_message_shape(norm.shape):
            return "dict[str, Any]"
        body = []
        scope = _Names(*_IN_ANNOTATIONS, *dir(BaseModel), *norm.fields)
        for key, inner in sorted(norm.fields.items()):
            # A key that few runs have may be data, such as a person's name.
            if inner.shape.present.count >= FEWEST_RUNS and len(_string(key)) <= _LONGEST_KEY:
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
        self, key: str, norm: Norm, required: Rule | None, owner: str, scope: _Names
    ) -> list[str]:
        """Return the lines of one field of the model `owner`, or none if nothing is known of it."""
        named = _camel_case(key, "field") if key.isascii() else f"{owner[:24]}Field"
        annotation = self._annotation(norm, named, key)
        runs = norm.shape.present.count
        if required and _is_binding(required):
            note, options = _held(required), []
        elif annotation == "Any":
            return []
        else:
            note, options = f"in {runs:,} runs", ["default=None"]
            if not annotation.endswith("None"):
                annotation += " | None"
        if norm.types and _is_binding(norm.types.rule) and norm.types.rule.broken:
            note += f", of another type in {norm.types.rule.broken:,}"
        if _is_usable(key):
            default = " = None" if options else ""
            line = [f"    {key}: {annotation}{default}"]
        else:
            name = scope.new(f"field_{_snake_case(key, '')[:20].strip('_')}".rstrip("_"))
            options.append(f"alias={_string(key)}")
            line = _bracketed(f"{name}: {annotation} = Field(", options, ")", "    ")
        beside = f"{line[0]}  # {note}"
        if len(line) == 1 and len(beside) <= _WIDTH:
            return [beside]
        return [f"    # {note}", *line]


def _is_usable(key: str) -> bool:
    """Whether a key can name a field, and hides nothing that pydantic or a type needs."""
    is_taken = keyword.iskeyword(key) or key in _IN_ANNOTATIONS or hasattr(BaseModel, key)
    return bool(re.fullmatch(r"(?!model_)[a-z][A-Za-z0-9_]{0,27}", key)) and not is_taken


def _literals(words: Options, key: str) -> list[str]:
    """Return a vocabulary's words as source, or none if it is unsure or may be private."""
    is_settled = min(words.usual.values()) >= _SETTLED
    is_sure = _is_binding(words.rule) and is_settled and 2 <= len(words.usual) <= _MOST_WORDS
    are_labels = all(isinstance(each, str) and _LABEL.fullmatch(each) for each in words.usual)
    if not (is_sure and are_labels) or is_secret(key) or _PERSONAL.search(key):
        return []
    written = sorted(map(_string, words.usual))
    return written if max(map(len, written)) <= 2 * _LONGEST_KEY - 16 else []


class _WrittenCheck(NamedTuple):
    """A check as source."""

    name: str
    """What follows the agent's name in the function's."""
    rule: Rule
    body: list[str]


def _always_there(norm: Norm, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Norm]]:
    """Yield the places that a check can read without looking first, since each has one type."""
    if norm.types is None or not _is_binding(norm.types.rule):
        return
    if len(norm.types.usual) == 1 or set(norm.types.usual) == {"integer", "number"}:
        yield keys, norm
        for key, rule in sorted(norm.required.items()):
            if _is_binding(rule):
                yield from _always_there(norm.fields[key], (*keys, key))


def _expression(side: str, keys: tuple[str, ...]) -> str:
    """Return the source that reads a field of a step's `input` or `output`."""
    return f"step.{side}" + "".join(f"[{_string(key)}]" for key in keys)


def _keys(path: str) -> tuple[str, ...]:
    return tuple(path.split(".")) if path else ()


def _name(keys: tuple[str, ...]) -> str:
    return _snake_case(keys[-1], "field") if keys else "output"


def _of_sources(fields: dict[tuple[str, ...], Norm], usual: SourceRules) -> Iterator[_WrittenCheck]:
    """Yield a check for each field that is carried through, or worked out by one formula."""
    for path, sources in sorted(usual.items()):
        keys = _keys(path)
        if keys not in fields or fields[keys].words:
            continue
        made = _expression("output", keys)
        unchanged = [source for source in sources if source.how == UNCHANGED]
        if unchanged:
            namesakes = (each for each in unchanged if _keys(each.paths[0])[-1:] == keys[-1:])
            source = next(namesakes, unchanged[0])
            body = [f"return bool({made} == {_expression('input', _keys(source.paths[0]))})"]
            yield _WrittenCheck(f"keeps_{_name(keys)}", sources[source], body)
        elif len(sources) == 1 and next(iter(sources)).is_formula:
            (source,) = sources
            first, *rest = (_expression("input", _keys(term)) for term in source.paths)
            body = [f"expected = {first}", *(f"expected {source.how}= {term}" for term in rest)]
            body.append(f"return bool(abs({made} - expected) < 0.01)")
            yield _WrittenCheck(f"works_out_{_name(keys)}", sources[source], body)


def _of_sizes(fields: dict[tuple[str, ...], Norm]) -> Iterator[_WrittenCheck]:
    """Yield a check for each number with a narrow range, and each list that is never empty."""
    for keys, norm in fields.items():
        made = _expression("output", keys)
        kinds = tuple(norm.types.usual) if norm.types else ()
        scale = norm.ranges.get("positive")
        if scale and kinds[0] in ("integer", "number") and len(scale.usual) <= _WIDEST_RANGE:
            limit = max(1, 2 ** (scale.usual.stop + MARGIN - 2))
            body = [f"return bool({made} < {limit:_})"]
            yield _WrittenCheck(f"has_plausible_{_name(keys)}", scale.rule, body)
        elif kinds == ("list",) and "list" in norm.filled:
            body = [f"return len({made}) > 0"]
            yield _WrittenCheck(f"has_some_{_name(keys)}", norm.filled["list"], body)


def _string(text: str) -> str:
    """Return a string literal, with all escaped that could mislead a reader or a linter."""
    quote = "'" if text.count('"') > text.count("'") else '"'
    return quote + "".join(_escaped(char, quote) for char in text) + quote


def _escaped(char: str, quote: str) -> str:
    is_plain_letter = char.isalpha() and ("\xc0" <= char <= "\xff" or "\u3400" <= char <= "\ud7a3")
    if is_plain_letter:
        return char
    if char == quote:
        return f"\\{char}"
    return ascii(char)[1:-1]


def _snake_case(text: str, default: str) -> str:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*\d*|\d+", text)
    name = "_".join(words).lower()[:_LONGEST_NAME].strip("_")
    return name if name[:1].isalpha() else f"{default}_{name}".rstrip("_")


def _camel_case(text: str, default: str) -> str:
    return "".join(map(str.capitalize, _snake_case(text, default).split("_")))


def _bracketed(opening: str, items: list[str], closing: str, indent: str = "") -> list[str]:
    """Return one line if that fits, or else a line for each item, as a formatter would."""
    line = f"{indent}{opening}{', '.join(items)}{closing}"
    if len(line) <= _WIDTH:
        return [line]
    return [indent + opening, *(f"{indent}    {item}," for item in items), indent + closing]
