"""A regression case, and its file."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from culpable._model import Cause, Check, Run, Step, Verdict, evolve
from culpable._model.errors import InputError
from culpable._model.methods import traits_of
from culpable._model.record import Record, brief
from culpable._model.verdict import labels_of
from culpable._text import one_line

FORMAT = 1
SUFFIX = ".case.json"

_KEPT_IDS = 1000


@dataclass(frozen=True, kw_only=True)
class Expectation(Record):
    """What one agent must do with what it received at one step."""

    agent: str
    step: int
    expect: Literal["pass", "fail", "unchecked"]


@dataclass(frozen=True, kw_only=True)
class Case(Record):
    expect: Literal["pass", "cause"]
    """This input must now pass; or this saved run must still yield this cause."""
    weight: int = 1
    """How many runs failed in this way."""
    symptom: str | None = None
    cause: Cause | None = None
    agents: tuple[Expectation, ...] = ()
    run: Run
    seen_in: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """The same for every run of one application that has this root cause."""
        cause = self.cause
        if cause:
            fields = sorted({re.sub(r"\[\d+]", "[]", each.path) for each in cause.problems})
            agent, consumer = labels_of(cause)
            words = [agent or "input", consumer, cause.category]
            identity = [cause.kind, *words, fields]
        else:
            words, identity = (
                [self.run.name, "unexplained" if self.symptom else ""],
                [self.run.input],
            )
        text = json.dumps([self.run.name, self.expect, identity], sort_keys=True)
        slug = "-".join(re.findall(r"[a-z0-9]+", " ".join(filter(None, words)).lower()))[:60]
        return f"{slug or 'case'}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"

    def also_seen_in(self, run_ids: Iterable[str]) -> "Case":
        """With each run counted once, however often it is frozen."""
        new = set(run_ids).difference(self.seen_in)
        if len(self.seen_in) >= _KEPT_IDS:  # Ids sort by time, and the older ones were dropped.
            oldest = min(self.seen_in)
            new = {each for each in new if each > oldest}
        seen_in = tuple(sorted({*self.seen_in, *new})[-_KEPT_IDS:])
        return evolve(self, weight=self.weight + len(new), seen_in=seen_in)


def case_of(verdict: Verdict, expect: Literal["pass", "cause"]) -> Case:
    run = evolve(verdict.run, checks=verdict.checks)
    accused = {each.step for each in (verdict.cause, *verdict.secondary) if each}
    chosen: dict[str, Step] = {}
    for step in sorted(run.steps, key=lambda step: step.index not in accused):
        if step.kind != "model":
            chosen.setdefault(step.label, step)
    agents = tuple(
        Expectation(agent=step.label, step=step.index, expect=_expected(step, verdict, expect))
        for step in sorted(chosen.values(), key=lambda step: step.index)
    )
    return Case(
        expect=expect,
        weight=1,
        symptom=verdict.symptom,
        cause=verdict.cause,
        agents=agents,
        run=run,
        seen_in=(run.id,),
    )


def own_checks(step: Step, checks: Iterable[Check]) -> list[Check]:
    """What is known of a step's own work. A handoff is a matter for the whole pipeline."""
    return [
        check for check in checks if check.step == step.index and traits_of(check).subject == "step"
    ]


def cannot_run(step: Step) -> bool:
    return step.effects or (step.kind == "tool" and step.effects is not False)


def raised(step: Step) -> bool:
    return step.ending == "raised" and step.error_from is None


def _expected(step: Step, verdict: Verdict, expect: str) -> Literal["pass", "fail", "unchecked"]:
    checks = [check for check in own_checks(step, verdict.checks) if check.answered]
    failed = raised(step) or any(check.status == "fail" for check in checks)
    if not checks and not failed:
        return "unchecked"
    if expect == "cause":
        return "fail" if failed else "pass"
    # Nobody is held to an input that broke their contract, or that an earlier failure left them.
    is_cause = verdict.cause is not None and verdict.cause.step == step.index
    misfed = any(c.consumer_step == step.index and c.status == "fail" for c in verdict.checks)
    excused = any(each.step == step.index for each in verdict.bystanders)
    return (
        "unchecked"
        if misfed or excused or cannot_run(step) or (raised(step) and not is_cause)
        else "pass"
    )


def write(case: Case, path: Path) -> None:
    fields = {"culpable_case": FORMAT} | brief(case)
    text = json.dumps(fields, default=brief, indent=2, ensure_ascii=False)
    draft = path.with_name(f".{path.name}.tmp")
    draft.write_text(f"{text}\n", encoding="utf-8", errors="backslashreplace")
    draft.replace(path)


def load(path: Path) -> Case:
    try:
        data = json.loads(path.read_bytes())
        version = data.get("culpable_case") if isinstance(data, dict) else None
        if type(version) is not int:
            raise ValueError("it has no 'culpable_case', so `culpable freeze` did not write it")
        if version > FORMAT:
            raise ValueError(f"format version {version} is newer than {FORMAT}. Upgrade culpable.")
        case = Case.from_dict(data)
        for each in case.agents:
            if not 0 <= each.step < len(case.run.steps):
                raise ValueError(f"{each.agent!r} is given step {each.step}, which the run lacks")
        if case.expect == "cause" and case.cause is None:
            raise ValueError("it expects a cause, but names none")
    except (ValueError, RecursionError) as error:
        raise InputError(one_line(f"{path}: {error}")) from None
    return case
