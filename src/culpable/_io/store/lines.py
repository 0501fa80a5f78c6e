"""Encodes and decodes one line of the store: a run and its verdict."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any

from culpable._io.store.copies import Restorer
from culpable._io.store.earlier import EarlierPieces, Line
from culpable._io.store.pieces import Assembler
from culpable._io.store.sharing import Packer, ascii_json, json_on_one_line
from culpable._io.store.written import Written
from culpable._model import Edge, Run, Verdict, evolve
from culpable._model.graph.text import with_text_to_follow
from culpable._model.record import brief
from culpable._model.run import has_text_to_follow, value_edges
from culpable._model.values.marks import mark
from culpable._model.verdict import with_workers_named

FORMAT = 3
_TO_FOLLOW = "text_to_follow"


class TooLarge(OSError):
    """A run does not fit in one line."""


def encode(
    verdict: Verdict, revision: int, written: Written, start: int, longest_value: int | None = None
) -> bytes:
    """Return a verdict's line.

    Args:
        verdict: The verdict, with its run.
        revision: 0 for a run's first line, and higher for each later one.
        written: The pieces that the file holds. It gains those of this line.
        start: The place in the file where the line will begin.
        longest_value: A value of more bytes than this is written as a placeholder.

    Raises:
        TooLarge: If a reader would refuse to put the run's values together.
    """
    run_fields = _run_fields(verdict)
    records = (run_fields, *run_fields.get("steps", ()))
    if longest_value is not None:
        for record in records:
            _cut(record, longest_value)

    head = _head(verdict.run, revision)
    place = b'%b,"file":"%b","at":%d' % (head, written.file.encode(), start)
    opening = b',"pieces":{'
    packer = Packer(written, start + len(place) + len(opening))
    for record in records:
        packer.pack(record)
    if not packer.is_readable():
        raise TooLarge("its values are too long to be read back")

    verdict_fields = brief(verdict)
    for in_the_run in ("run", "checks", "signals"):
        verdict_fields.pop(in_the_run, None)
    parts = [place]
    if packer.entries:
        parts += [opening, b",".join(packer.entries), b"}"]
    if packer.has_large_pieces:
        parts.append(b',"keep":true')
    parts += [b',"run":', json_on_one_line(run_fields)]
    parts += [b',"verdict":', ascii_json(verdict_fields).encode(), b"}\n"]
    return b"".join(parts)


def _head(run: Run, revision: int) -> bytes:
    """Return the start of a line. Its keys keep their order, for the index to read."""
    thread = "null"
    if run.thread is not None:
        thread = ascii_json(run.thread)
    head = (
        f'{{"culpable":{FORMAT},"revision":{revision},"id":{ascii_json(run.id)},"thread":{thread}'
    )
    if run.aliases:
        head += f',"aliases":{ascii_json(run.aliases)}'
    return head.encode()


def _run_fields(verdict: Verdict) -> dict[str, Any]:
    """Return the fields of a verdict's run, with its records as fields too."""
    run = verdict.run
    edges: tuple[Edge, ...] = ()
    if len(run.steps) > 1 or not has_text_to_follow(run):  # One step hands nothing on.
        edges = value_edges(run)
    fields = brief(evolve(run, edges=edges, checks=verdict.checks, signals=verdict.signals))
    if len(run.steps) > 1 and has_text_to_follow(run):
        fields[_TO_FOLLOW] = True  # Whoever reads the run pays for that, and only if they ask.
    if "edges" in fields:
        fields["edges"] = tuple(_grouped(fields["edges"]))
    for key in ("checks", "steps"):
        if key in fields:
            fields[key] = tuple(map(brief, fields.pop(key)))
    return fields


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
        if not is_data or len(json_on_one_line(value)) <= longest:
            continue
        if isinstance(value, dict):
            fields[key] = {placeholder: None}
        else:
            fields[key] = placeholder


def decode(data: Line, earlier: EarlierPieces) -> Verdict:
    """Return the verdict in a parsed line, which this uses up.

    Args:
        data: The line.
        earlier: The pieces in the earlier lines of its file.

    Raises:
        ValueError: If `data` is no such line, or its run cannot be made whole.
    """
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
    if version > 2:
        Assembler(data, earlier).restore()
    elif "copies" in data:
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
