"""One line of the store: a run and its verdict."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from culpable._model import Run, Verdict, evolve
from culpable._model.record import brief

FORMAT = 1

_encode = json.JSONEncoder(default=brief, separators=(",", ":"), check_circular=False).encode
_OTHER_LINE_ENDS = "\x85\u2028\u2029"


def encode(verdict: Verdict, revision: int) -> bytes:
    """A verdict's line. The keys before `run` keep their order, so a search need not parse it."""
    run = verdict.run
    head = {"culpable": FORMAT, "revision": revision, "id": run.id, "thread": run.thread}
    conclusions = brief(verdict)
    for shared in ("run", "checks", "signals"):
        conclusions.pop(shared, None)
    evidence = brief(evolve(run, checks=verdict.checks, signals=verdict.signals))
    for many in ("steps", "edges", "checks"):
        if many in evidence:
            evidence[many] = list(map(brief, evidence[many]))
    start, end = _encode(head)[:-1].encode(), _encode(conclusions).encode()
    return b"".join((start, b',"run":', _bulk(evidence), b',"verdict":', end, b"}\n"))


def _bulk(data: dict[str, Any]) -> bytes:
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
    return _checked(data["run"], data["verdict"])


def _checked(fields: dict[str, Any], conclusions: dict[str, Any]) -> Verdict:
    run = Run.from_dict(fields)
    verdict = Verdict.from_dict(conclusions | {"run": run})
    causes = [*filter(None, [verdict.cause]), *verdict.secondary, *verdict.bystanders]
    causes += verdict.warnings
    cited = [index for cause in causes for index in (cause.step, *cause.related)]
    for index in cited + [suspect.step for suspect in verdict.suspects]:
        if index is not None and not 0 <= index < len(run.steps):
            raise ValueError(f"its verdict names step {index}, but it has {len(run.steps)} steps")
    vars(verdict).update(checks=run.checks, signals=run.signals)
    return verdict


def key_text(key: str, value: str) -> bytes:
    """The bytes that `id` or `thread` has at the start of a line."""
    return f',"{key}":{_encode(value)},'.encode()
