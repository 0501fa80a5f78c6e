"""One line of the store: a run and its verdict."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from operator import attrgetter
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from culpable._graph.text import with_text_edges
from culpable._model import Edge, Run, Verdict, evolve
from culpable._model.record import brief
from culpable._model.run import has_text_to_follow, value_edges
from culpable._store.copies import Restorer, Shortener
from culpable._values.marks import mark

FORMAT = 2
_TO_FOLLOW = "text_to_follow"

_encode = json.JSONEncoder(default=brief, separators=(",", ":"), check_circular=False).encode
_OTHER_LINE_ENDS = "\x85\u2028\u2029"


def encode(verdict: Verdict, revision: int, longest_value: int | None = None) -> bytes:
    """A verdict's line. The keys before `run` keep their order, so a search need not parse it.

    A value of more bytes than `longest_value` is written as a placeholder.
    """
    run = verdict.run
    head = {"culpable": FORMAT, "revision": revision, "id": run.id, "thread": run.thread}
    if run.aliases:
        head["aliases"] = run.aliases
    conclusions = brief(verdict)
    for shared in ("run", "checks", "signals"):
        conclusions.pop(shared, None)
    evidence = brief(
        evolve(run, edges=value_edges(run), checks=verdict.checks, signals=verdict.signals)
    )
    if has_text_to_follow(run) and len(run.steps) > 1:
        evidence[_TO_FOLLOW] = True  # Whoever reads the run pays for that, and only if they ask.
    steps = list(map(brief, evidence.pop("steps", ())))
    for fields in (evidence, *steps) if longest_value is not None else ():
        _cut(fields, longest_value or 0)
    shortener = Shortener()
    shortener.shorten(evidence, ())
    for index, step in enumerate(steps):
        shortener.shorten(step, ("steps", index))
    if steps:
        evidence["steps"] = steps
    if "edges" in evidence:
        evidence["edges"] = list(_grouped(evidence["edges"]))
    if "checks" in evidence:
        evidence["checks"] = list(map(brief, evidence["checks"]))
    parts = [_encode(head)[:-1].encode(), b',"run":', _bulk(evidence)]
    if shortener.copies:
        parts += b',"copies":', _bulk(shortener.copies)
    return b"".join((*parts, b',"verdict":', _encode(conclusions).encode(), b"}\n"))


def _grouped(edges: Iterable[Edge]) -> Iterator[dict[str, Any]]:
    """Edges in a row that differ only in their source are one entry, with `sources`."""
    for _, (first, *rest) in groupby(edges, attrgetter("target", "fields", "observed")):
        entry = brief(first)
        if len(rest) > 1:
            yield {"sources": [entry.pop("source"), *(each.source for each in rest)], **entry}
        else:
            yield from (entry, *map(brief, rest))


def _ungrouped(entries: list[Any]) -> Iterator[Any]:
    for entry in entries:
        if isinstance(entry, dict) and isinstance(entry.get("sources"), list):
            yield from (entry | {"source": source} for source in entry["sources"])
        else:
            yield entry


def _cut(fields: dict[str, Any], longest: int) -> None:
    for key, value in fields.items():
        is_data = type(value) in (dict, list) or (key in ("input", "output") and type(value) is str)
        if is_data and len(_bulk(value)) > longest:
            cut = mark("cut", "too large to store")
            fields[key] = {cut: None} if isinstance(value, dict) else cut


def _bulk(data: object) -> bytes:
    try:
        text = to_json(data, inf_nan_mode="null")  # Several times faster than the standard one.
    except PydanticSerializationError:  # A lone surrogate in a name or a reason.
        return _encode(data).encode()
    for char in () if text.isascii() else _OTHER_LINE_ENDS:
        text = text.replace(char.encode(), _encode(char)[1:-1].encode())
    return text


def decode(data: Mapping[str, Any]) -> Verdict:
    """The verdict in a parsed line. Raises `ValueError` if `data` is no such line."""
    version = data.get("culpable")
    if type(version) is not int or version < 1:
        raise ValueError("its format version is not a number from 1 up")
    if version > FORMAT:
        raise ValueError(
            f"it is in format version {version}, newer than the version {FORMAT} that this "
            "release reads. Upgrade culpable."
        )
    if not isinstance(data.get("verdict"), dict) or not isinstance(data.get("run"), dict):
        raise ValueError("it needs a run and a verdict")
    if "copies" in data:
        Restorer(data["run"]).restore(data["copies"])
    fields = data["run"]
    if version > 1 and isinstance(fields.get("edges"), list):
        fields = fields | {"edges": list(_ungrouped(fields["edges"]))}
    return _checked(fields, data["verdict"])


def _checked(fields: dict[str, Any], conclusions: dict[str, Any]) -> Verdict:
    run = Run.from_dict(fields)
    if fields.get(_TO_FOLLOW) is True:
        vars(run).update(_value_edges=vars(run).pop("edges", ()), _follow_text=with_text_edges)
    verdict = Verdict.from_dict(conclusions | {"run": run})
    causes = [*filter(None, [verdict.cause]), *verdict.secondary, *verdict.bystanders]
    causes += verdict.warnings
    cited = [index for cause in causes for index in (cause.step, *cause.related)]
    for index in cited + [suspect.step for suspect in verdict.suspects]:
        if index is not None and not 0 <= index < len(run.steps):
            raise ValueError(f"its verdict names step {index}, but it has {len(run.steps)} steps")
    vars(verdict).update(checks=run.checks, signals=run.signals)
    return verdict
