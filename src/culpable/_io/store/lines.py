"""Encodes and decodes one line of the store: a run and its verdict."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from operator import attrgetter
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from culpable._io.store.copies import Copy, Restorer, Shortener
from culpable._model import Edge, Run, Verdict, evolve
from culpable._model.graph.text import with_text_to_follow
from culpable._model.record import brief
from culpable._model.run import has_text_to_follow, value_edges
from culpable._model.values.marks import mark
from culpable._model.verdict import with_workers_named

FORMAT = 2
_TO_FOLLOW = "text_to_follow"

_encode = json.JSONEncoder(default=brief, separators=(",", ":"), check_circular=False).encode
_OTHER_LINE_ENDS = "\x85\u2028\u2029"


def encode(verdict: Verdict, revision: int, longest_value: int | None = None) -> bytes:
    """Return a verdict's line. The keys before `run` keep their order, for the index to read.

    Args:
        verdict: The verdict, with its run.
        revision: 0 for a run's first line, and higher for each later one.
        longest_value: A value of more bytes than this is written as a placeholder.
    """
    run = verdict.run
    head = {"culpable": FORMAT, "revision": revision, "id": run.id, "thread": run.thread}
    if run.aliases:
        head["aliases"] = run.aliases
    run_fields, copies = _run_fields(verdict, longest_value)
    verdict_fields = brief(verdict)
    for in_the_run in ("run", "checks", "signals"):
        verdict_fields.pop(in_the_run, None)

    parts = [_encode(head).removesuffix("}").encode(), b',"run":', _bulk(run_fields)]
    if copies:
        parts += [b',"copies":', _bulk(copies)]
    parts += [b',"verdict":', _encode(verdict_fields).encode(), b"}\n"]
    return b"".join(parts)


def _run_fields(verdict: Verdict, longest_value: int | None) -> tuple[dict[str, Any], list[Copy]]:
    """Return the fields of a verdict's run without their repeats, and the copies for those."""
    run = verdict.run
    fields = brief(
        evolve(run, edges=value_edges(run), checks=verdict.checks, signals=verdict.signals)
    )
    if has_text_to_follow(run) and len(run.steps) > 1:
        fields[_TO_FOLLOW] = True  # Whoever reads the run pays for that, and only if they ask.
    steps = list(map(brief, fields.pop("steps", ())))
    if longest_value is not None:
        for record in (fields, *steps):
            _cut(record, longest_value)

    shortener = Shortener()
    shortener.shorten(fields, ())
    for index, step in enumerate(steps):
        shortener.shorten(step, ("steps", index))
    if steps:
        fields["steps"] = steps
    if "edges" in fields:
        fields["edges"] = list(_grouped(fields["edges"]))
    if "checks" in fields:
        fields["checks"] = list(map(brief, fields["checks"]))
    return fields, shortener.copies


def _grouped(edges: Iterable[Edge]) -> Iterator[dict[str, Any]]:
    """Yield the edges. Three or more in a row that differ only in their source become one entry."""
    for _, group in groupby(edges, attrgetter("target", "fields", "observed")):
        alike = list(group)
        if len(alike) < 3:
            yield from map(brief, alike)
            continue
        entry = brief(alike[0])
        del entry["source"]
        yield {"sources": [edge.source for edge in alike], **entry}


def _ungrouped(entries: list[Any]) -> Iterator[Any]:
    for entry in entries:
        if isinstance(entry, dict) and isinstance(entry.get("sources"), list):
            for source in entry["sources"]:
                yield entry | {"source": source}
        else:
            yield entry


def _cut(fields: dict[str, Any], longest: int) -> None:
    """Replace the application's data in a run's or a step's fields where it is too long."""
    placeholder = mark("cut", "too large to store")
    for key, value in fields.items():
        is_data = type(value) in (dict, list) or (key in ("input", "output") and type(value) is str)
        if not is_data or len(_bulk(value)) <= longest:
            continue
        if isinstance(value, dict):
            fields[key] = {placeholder: None}
        else:
            fields[key] = placeholder


def _bulk(data: object) -> bytes:
    """Return data as JSON that no reader will take for more than one line."""
    try:
        text = to_json(data, inf_nan_mode="null")  # Several times faster than the standard one.
    except PydanticSerializationError:  # A lone surrogate in a name or a reason.
        return _encode(data).encode()
    if text.isascii():
        return text
    for char in _OTHER_LINE_ENDS:
        text = text.replace(char.encode(), _encode(char)[1:-1].encode())
    return text


def decode(data: Mapping[str, Any]) -> Verdict:
    """Return the verdict in a parsed line. Raises `ValueError` if `data` is no such line."""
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
    run = Run.from_dict(fields)
    if fields.get(_TO_FOLLOW) is True:
        run = with_text_to_follow(run)
    verdict = Verdict.from_dict(data["verdict"] | {"run": run})
    for index in _steps_named_by(verdict):
        if index is not None and not 0 <= index < len(run.steps):
            raise ValueError(f"its verdict names step {index}, but it has {len(run.steps)} steps")
    return with_workers_named(evolve(verdict, checks=run.checks, signals=run.signals))


def _steps_named_by(verdict: Verdict) -> Iterator[int | None]:
    for cause in (verdict.cause, *verdict.secondary, *verdict.bystanders, *verdict.warnings):
        if cause is not None:
            yield cause.step
            yield from cause.related
    for suspect in verdict.suspects:
        yield suspect.step
