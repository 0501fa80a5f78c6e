"""Reads a stored line quickly where an earlier one differed from it only in values and times.

Checking a line field by field takes twice as long as parsing it. But an application's runs have few
frames, a frame being all that is left of a line without its ids, values, times, tokens and reasons.
So each frame is checked once, and later lines share its frozen records.
"""

import marshal
from collections.abc import Callable, Mapping
from typing import Any

from culpable._model import Cost, Run, Step, Verdict, build, evolve

_OF_RUN = dict.fromkeys(
    ("id", "thread", "trace_id", "input", "output", "started_at", "latency_ms", "tags")
)
_OF_STEP = dict.fromkeys(("input", "output", "started_at", "latency_ms", "tokens_in", "tokens_out"))
_NO_REASON = {"reason": None}
_NUMBER = frozenset((float, int, type(None)))
_WHOLE = frozenset((int, type(None)))
_TEXT = frozenset((str, type(None)))
_MOST_BYTES = 2**20


class Frame:
    """The fields of a verdict that JSON does not give as they are."""

    __slots__ = ("reasons", "run", "steps", "verdict")

    def __init__(self, verdict: Verdict, run: Mapping[str, Any]) -> None:
        self.run = _tuples(verdict.run, _OF_RUN | {"steps": None})
        self.steps = [_tuples(step, _OF_STEP) for step in verdict.run.steps]
        self.reasons = [at for at, check in enumerate(run.get("checks", ())) if "reason" in check]
        self.verdict = vars(verdict) | {"run": None, "_frame": self}

    def filled(self, run: dict[str, Any], conclusions: dict[str, Any]) -> Verdict | None:
        """`None` if something that no frame holds has the wrong type."""
        steps = []
        for step, converted in zip(run["steps"], self.steps, strict=True):
            get = step.get
            if not (
                type(get("started_at")) in _NUMBER
                and type(get("latency_ms")) in _NUMBER
                and type(get("tokens_in")) in _WHOLE
                and type(get("tokens_out")) in _WHOLE
            ):
                return None
            steps.append(build(Step, step | converted))
        get = run.get
        if not (
            type(get("id")) is str
            and type(get("thread")) in _TEXT
            and type(get("trace_id")) in _TEXT
            and type(get("started_at")) in _NUMBER
            and type(get("latency_ms")) in _NUMBER
        ):
            return None
        fields, verdict = run | self.run, self.verdict.copy()
        fields["steps"] = tuple(steps)
        if "tags" in run:
            if type(tags := run["tags"]) is not list or any(type(tag) is not str for tag in tags):
                return None
            fields["tags"] = tuple(tags)
        if self.reasons:
            checks = list(fields["checks"])
            for at in self.reasons:
                if type(reason := run["checks"][at]["reason"]) is not str:
                    return None
                checks[at] = evolve(checks[at], reason=reason)
            fields["checks"] = verdict["checks"] = tuple(checks)
        if "cost" in conclusions:
            verdict["cost"] = Cost.from_dict(conclusions["cost"])
        verdict["run"] = build(Run, fields)
        return build(Verdict, verdict)


def _tuples(record: Run | Step, but: Mapping[str, None]) -> dict[str, Any]:
    fields = vars(record).items()
    return {name: value for name, value in fields if type(value) is tuple and name not in but}


class Frames:
    def __init__(self, decode: Callable[[dict[str, Any], dict[str, Any]], Verdict]) -> None:
        self._decode = decode
        self._known: dict[bytes, Frame] = {}
        self._bytes = 0

    def verdict_of(self, run: dict[str, Any], conclusions: dict[str, Any]) -> Verdict:
        """What `decode` gives or raises."""
        key = _key(run, conclusions)
        if (frame := self._known.get(key)) and (verdict := frame.filled(run, conclusions)):
            return verdict
        verdict = self._decode(run, conclusions)
        if key and _has_no_unknown_field(verdict.run, run):
            self._bytes += len(key)
            if self._bytes > _MOST_BYTES:
                self._known, self._bytes = {}, len(key)
            self._known[key] = Frame(verdict, run)
        return verdict


def _key(run: dict[str, Any], conclusions: dict[str, Any]) -> bytes:
    """Empty for a line too odd to have a frame."""
    try:
        frame = run | _OF_RUN
        frame["steps"] = [step | _OF_STEP for step in run["steps"]]
        if type(checks := run.get("checks")) is list:
            frame["checks"] = [each | _NO_REASON if "reason" in each else each for each in checks]
        if "cost" in conclusions:
            conclusions = conclusions | {"cost": None}
        # Version 2 has no back-references, which would make equal values differ.
        return marshal.dumps((frame, conclusions), 2) if type(run["steps"]) is list else b""
    except (KeyError, TypeError, ValueError):
        return b""


def _has_no_unknown_field(run: Run, data: dict[str, Any]) -> bool:
    pairs = [(run, data), *zip(run.steps, data["steps"], strict=True)]
    return all(len(vars(record)) == len(fields) for record, fields in pairs)
