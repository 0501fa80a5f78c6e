"""A regression case, and its file."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from culpable._model import Cause, Check, Run, Step, Verdict, evolve
from culpable._model.errors import InputError
from culpable._model.methods import traits_of
from culpable._model.record import Record, brief
from culpable._model.snapshot.private_files import write_private
from culpable._model.text import one_line
from culpable._model.values.messages import fingerprint
from culpable._model.values.paths import digest
from culpable._model.verdict import key_of

FORMAT = 1
SUFFIX = ".case.json"

KEPT_INPUTS = 5
_KEPT_IDS = 1000


@dataclass(frozen=True, kw_only=True)
class Expectation(Record):
    """What one agent must do with what it received at one step."""

    agent: str
    step: int
    expect: Literal["pass", "fail", "unchecked"]


@dataclass(frozen=True, kw_only=True)
class Input(Record):
    """A run that a case keeps for its input."""

    same_input: int = 1
    """How many of the case's runs had this input."""
    run: Run


@dataclass(frozen=True, kw_only=True)
class Case(Record):
    """The recorded runs with one cause, and what today's code must do with them."""

    expect: Literal["pass", "cause"]
    """These inputs must now pass; or these saved runs must still yield this cause."""
    weight: int = 1
    """How many runs failed in this way."""
    same_input: int = 1
    """How many of them had the input of `run`."""
    has_counted_inputs: bool = True
    """Whether the runs in `seen_in` were counted by their inputs, and not only in `weight`."""
    symptom: str | None = None
    fingerprint: str | None = None
    cause: Cause | None = None
    agents: tuple[Expectation, ...] = ()
    run: Run
    other_inputs: tuple[Input, ...] = ()
    seen_in: tuple[str, ...] = ()

    _always_written = ("same_input",)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        if isinstance(data, Mapping) and "same_input" not in data:  # Release 0.1 wrote it.
            data = {**data, "has_counted_inputs": False}
        return super().from_dict(data)

    @property
    def inputs(self) -> tuple[Input, ...]:
        return Input(same_input=self.same_input, run=self.run), *self.other_inputs

    @property
    def name(self) -> str:
        """The file's name, which is the same for all of an application's runs with this cause."""
        words: list[str | None]
        if self.cause:
            run = self.run
            key = key_of(Verdict(status="attributed", run=run, cause=self.cause, checks=run.checks))
            words = [key.agent or "input", key.consumer or None, key.category]
            identity = [key.kind, *words, [key.field] if key.field else []]
            if key.rule:
                words.append(key.rule)
                identity.append(key.rule)
        else:  # Nothing says that two such runs have anything in common.
            words = [self.run.name, "unexplained" if self.symptom else ""]
            identity = [self.run.input]
        slug = "-".join(re.findall(r"[a-z0-9]+", " ".join(filter(None, words)).lower()))[:60]
        return f"{slug or 'case'}-{digest([self.run.name, self.expect, identity])[:8]}"


class GrowingCase:
    """A case that takes in runs with its cause. Each counts once, however often it is frozen."""

    def __init__(self, case: Case, counted_elsewhere: Iterable[str] = ()) -> None:
        self._case = case
        self._inputs = {_input_of(each.run): each for each in case.inputs}
        self._known = set(case.seen_in)
        self._elsewhere = set(counted_elsewhere)
        # Ids sort by time, and the older ones were dropped.
        self._oldest = min(case.seen_in) if len(case.seen_in) >= _KEPT_IDS else ""
        self._new: set[str] = set()
        self._placed = {each.run.id for each in case.inputs}

    def add(self, run: Run, *, must_be_kept: bool = False) -> None:
        """Count a run, and keep it if its input is new and there is room, or if it must be."""
        if run.id in self._elsewhere and not must_be_kept:
            return
        is_new = run.id not in self._known and run.id > self._oldest
        if is_new:
            self._new.add(run.id)
        counts = (is_new or not self._case.has_counted_inputs) and run.id not in self._placed
        self._placed.add(run.id)
        given = _input_of(run)
        kept = self._inputs.get(given)
        if kept:
            self._inputs[given] = evolve(kept, same_input=kept.same_input + counts)
        elif must_be_kept or (counts and len(self._inputs) < KEPT_INPUTS):
            self._inputs[given] = Input(run=run)

    def grown(self) -> Case:
        case = self._case
        first, *others = self._inputs.values()
        held = sum(each.same_input for each in self._inputs.values())
        return evolve(
            case,
            weight=max(case.weight + len(self._new), held),
            same_input=first.same_input,
            has_counted_inputs=True,
            other_inputs=tuple(others),
            seen_in=tuple(sorted({*case.seen_in, *self._new})[-_KEPT_IDS:]),
        )


def _input_of(run: Run) -> str:
    """Return a hash that is equal for runs that began alike, in input, history and context."""
    first_seen = None
    if run.steps and (run.thread is not None or run.input is None):
        first_seen = run.steps[0].input
    return fingerprint([run.input, first_seen, run.context or None])


def case_of(verdict: Verdict, expect: Literal["pass", "cause"]) -> Case:
    """Return the case of one run. Each agent is held to one of its steps: an accused one if any."""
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
        symptom=verdict.symptom,
        fingerprint=verdict.fingerprint,
        cause=verdict.cause,
        agents=agents,
        run=run,
        seen_in=(run.id,),
    )


def own_checks(step: Step, checks: Iterable[Check]) -> list[Check]:
    """Return the checks on a step's own work. Those on handoffs concern the whole pipeline."""
    return [
        check for check in checks if check.step == step.index and traits_of(check).subject == "step"
    ]


def cannot_run(step: Step) -> bool:
    """Whether a case holds this step back."""
    return step.effects or (step.kind == "tool" and step.effects is not False)


def raised(step: Step) -> bool:
    """Whether the step raised an exception of its own."""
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
    if misfed or excused or cannot_run(step) or (raised(step) and not is_cause):
        return "unchecked"
    return "pass"


def write(case: Case, path: Path) -> None:
    fields = {"culpable_case": FORMAT} | brief(case)
    text = json.dumps(fields, default=brief, indent=2, ensure_ascii=False)
    write_private(path, f"{text}\n".encode(errors="backslashreplace"))


def load(path: Path) -> Case:
    """Return the case in a file, or raise `InputError`."""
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
