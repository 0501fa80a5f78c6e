"""One line of the store: a run and its verdict."""

import json
from collections.abc import Mapping
from typing import Any

from culpable._model import Run, Verdict, evolve
from culpable._model.record import brief

FORMAT = 1

_encode = json.JSONEncoder(
    default=brief, separators=(",", ":"), check_circular=False, allow_nan=False
).encode


def encode(verdict: Verdict, revision: int) -> bytes:
    """The keys before `run` keep their order, so that a search need not parse whole lines."""
    run = verdict.run
    conclusions = brief(verdict)
    for shared in ("run", "checks", "signals"):
        conclusions.pop(shared, None)
    line = {"culpable": FORMAT, "revision": revision, "id": run.id, "thread": run.thread}
    evidence = evolve(run, checks=verdict.checks, signals=verdict.signals)
    return f"{_encode(line | {'run': evidence, 'verdict': conclusions})}\n".encode()


def decode(data: Mapping[str, Any]) -> Verdict:
    """Raises `ValueError` if `data` is no such line."""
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
    run = Run.from_dict(data["run"])
    verdict = Verdict.from_dict(data["verdict"] | {"run": run})
    causes = [*filter(None, [verdict.cause]), *verdict.secondary, *verdict.bystanders]
    cited = [index for cause in causes for index in (cause.step, *cause.related)]
    for index in cited + [suspect.step for suspect in verdict.suspects]:
        if index is not None and not 0 <= index < len(run.steps):
            raise ValueError(f"its verdict names step {index}, but it has {len(run.steps)} steps")
    vars(verdict).update(checks=run.checks, signals=run.signals)
    return verdict


def key_text(key: str, value: str) -> bytes:
    """How `id` or `thread` stands at the start of a line."""
    return f',"{key}":{_encode(value)},'.encode()
