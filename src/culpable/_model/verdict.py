"""What the rule concluded."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self, TypeAlias

from culpable._model.evidence import Check, Gap, Problem
from culpable._model.record import Record, copy_of, evolve
from culpable._model.run import Run
from culpable._model.signals import Signal
from culpable._text import one_line, shortened

Status: TypeAlias = Literal["passed", "attributed", "unexplained", "unchecked", "paused", "pending"]

Excuse: TypeAlias = Literal["recovered", "unheard", "good_outcome", "replay"]

_SHOWN = 3
_EXCUSES_IN_NOTES = {
    "recovered": "recovered",
    "unheard": "unheard",
    "the outcome was good": "good_outcome",
}
_BASIS = {
    "replayed": "confirmed by replay",
    "observed": "observed by code",
    "judged": "a model's judgement",
}


@dataclass(frozen=True, kw_only=True)
class Cause(Record):
    """A step, a handoff or the run's input, and what was wrong with it."""

    kind: Literal["step", "handoff", "input"]
    agent: str | None = None
    """Of a handoff, the producer."""
    consumer: str | None = None
    step: int | None = None
    category: str | None = None
    reason: str = ""
    basis: Literal["replayed", "observed", "judged"] = "observed"
    problems: tuple[Problem, ...] = ()
    related: tuple[int, ...] = ()
    """The path the mistake took, the steps of the loop, or the steps to repair together."""
    note: str = ""
    """Why a bystander was set aside, or what a replay showed."""
    excuse: Excuse | None = None
    """Of a bystander, the ground on which it was set aside."""

    @property
    def place(self) -> str:
        """`retrieve`, `triage -> route` or `input -> triage`."""
        start = "input" if self.kind == "input" else self.agent
        return one_line(f"{start} -> {self.consumer}" if self.consumer else f"{start}")

    def __str__(self) -> str:
        return _told(self, f"step {self.step}")


def _told(cause: Cause, step: str) -> str:
    where = cause.place if cause.step is None else f"{cause.place} ({step})"
    return one_line(f"{where}: {shortened(cause.reason or cause.category or 'failed', 400)}")


def within(run: Run, index: int | None) -> str | None:
    """The agents around a step, outermost first. Many workers have a node named `model`."""
    names: list[str] = []
    while index is not None and run.steps and (index := run.steps[index].parent) is not None:
        names.append(run.steps[index].agent)
    return shortened("/".join(dict.fromkeys(reversed(names))), 80) or None


@dataclass(frozen=True, kw_only=True)
class Suspect(Record):
    """Where to look. A share of suspicion is no probability and names no cause."""

    agent: str
    step: int
    share: float
    trail: tuple[str, ...] = ()
    """What the share is made of."""


@dataclass(frozen=True, kw_only=True)
class Cost(Record):
    """What judging a run took. Tokens are as the judge reported them."""

    questions: int = 0
    cached: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    seconds: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Verdict(Record):
    """Which step or handoff started a run's failure, why, and how we know."""

    status: Status
    run: Run = field(repr=False)
    cause: Cause | None = None
    secondary: tuple[Cause, ...] = ()
    bystanders: tuple[Cause, ...] = ()
    suspects: tuple[Suspect, ...] = ()
    checks: tuple[Check, ...] = ()
    gaps: tuple[Gap, ...] = ()
    signals: tuple[Signal, ...] = ()
    symptom: str | None = None
    """Why the run counts as bad, if it does."""
    cost: Cost = Cost()

    @property
    def run_id(self) -> str:
        return self.run.id

    def final(self, timeout: float | None = None) -> "Verdict":
        """This verdict or, if it is `pending`, the one that follows. May raise `TimeoutError`."""
        coming: Future[Verdict] | None = vars(self).get("_coming")
        return coming.result(timeout) if coming else self

    async def afinal(self) -> "Verdict":
        """`final`, without blocking the event loop."""
        coming: Future[Verdict] | None = vars(self).get("_coming")
        return await asyncio.shield(asyncio.wrap_future(coming)) if coming else self

    def to_dict(self) -> dict[str, Any]:
        names = [each.name for each in fields(self) if each.name != "run"]
        return {"run_id": self.run.id} | {name: copy_of(getattr(self, name)) for name in names}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The verdict that `to_dict` gave `data` for. Of its run, that holds only the id."""
        if isinstance(data, Mapping) and "run" not in data and "run_id" in data:
            data = {**data, "run": {"id": data["run_id"]}}
        verdict = super().from_dict(data)
        if all(each.excuse for each in verdict.bystanders):
            return verdict
        return evolve(verdict, bystanders=tuple(map(_with_excuse, verdict.bystanders)))

    def _repr_html_(self) -> str:
        from culpable._model.notebook import html_of

        return html_of(self)

    def __str__(self) -> str:
        rows = [f"{self.status}: {one_line(self.run.name)} (run {one_line(self.run.id)})"]
        for label, lines in self._sections():
            rows += [f"  {label:<10} {line}" for line in lines[:_SHOWN]]
            if len(lines) > _SHOWN:
                rows.append(f"  {'':<10} and {len(lines) - _SHOWN} more")
        return "\n".join(rows)

    def _sections(self) -> list[tuple[str, list[str]]]:
        sections = []
        if self.symptom:
            sections.append(("symptom", [one_line(shortened(self.symptom, 400))]))
        if cause := self.cause:
            basis = "; ".join(filter(None, (_BASIS[cause.basis], cause.category, cause.note)))
            sections += [("cause", [self._told(cause)]), ("basis", [one_line(basis)])]
            if len(cause.related) > 1 and self.run.steps:
                sections.append(("steps", [self._trail(cause.related)]))
        elif self.suspects:
            top = [
                f"{s.agent} ({self._step(s.step)}) {s.share:.0%}" for s in self.suspects[:_SHOWN]
            ]
            sections.append(("suspects", [one_line(", ".join(top))]))
        elif self.status == "passed":
            passed = sum(check.status == "pass" for check in self.checks)
            sections.append(("checks", [f"{passed} passed"]))
        elif self.status == "unchecked" and not self.gaps:
            sections.append(("checks", ["none: add a contract, a check, a rubric or an outcome"]))
        return [
            *sections,
            ("secondary", [self._told(each) for each in self.secondary]),
            (
                "bystander",
                [f"{self._told(each)} [{one_line(each.note)}]" for each in self.bystanders],
            ),
            ("replay", [one_line(shortened(each, 400)) for each in self._futile_repairs()]),
            ("gap", [shortened(str(gap), 400) for gap in self.gaps]),
        ]

    def _futile_repairs(self) -> list[str]:
        said = {each.note for each in self.bystanders}
        tried = (c.reason for c in self.checks if c.method == "repair" and c.status == "pass")
        return [reason for reason in dict.fromkeys(tried) if reason not in said]

    def _told(self, cause: Cause) -> str:
        return _told(cause, self._step(cause.step))

    def _step(self, index: int | None) -> str:
        around = within(self.run, index)
        return f"step {index}, in {around}" if around else f"step {index}"

    def _trail(self, indexes: tuple[int, ...]) -> str:
        names = [f"{self.run.steps[index].agent} ({index})" for index in indexes]
        return one_line(" > ".join(names if len(names) < 9 else [*names[:6], "...", names[-1]]))


def _with_excuse(bystander: Cause) -> Cause:
    """A bystander of the first release, which gave the ground only in its note."""
    ground = _EXCUSES_IN_NOTES.get(bystander.note.partition(":")[0], "replay")
    return evolve(bystander, excuse=bystander.excuse or ground)


def run_in(found: Run | Verdict) -> Run:
    return found.run if isinstance(found, Verdict) else found
