"""The sections in which a verdict is printed. Every renderer takes these, and none reads text."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from culpable._model.cause import LONGEST_LINE, Cause, Provenance, Suspect, described
from culpable._model.evidence import Check, Gap, Problem, Quotation
from culpable._model.methods import traits_of
from culpable._model.record import evolve
from culpable._model.run import Run
from culpable._model.text import one_line, shortened
from culpable._model.workers import agents_around, label_at, label_in, worker_of

LABEL_WIDTH = 10
_LINES_SHOWN = 3
_LONGEST_TRAIL = 8
BASIS_IN_WORDS = {
    "replayed": "confirmed by replay",
    "observed": "observed by code",
    "judged": "a model's judgement",
    "suspected": "a likely cause: suspected from a sign, and not proven",
}


class Section(NamedTuple):
    """Lines under one label. A section with no lines is not printed."""

    label: str
    lines: Sequence[str]
    steps: Sequence[int | None] = ()
    """The steps that a notebook tags with the label."""
    problems: Sequence[Problem] = ()
    """The offending fields, which a notebook lists below the lines."""

    def rows(self) -> Iterator[tuple[str, str]]:
        """Yield the label and the escaped text of the first few lines, then a count of the rest."""
        for line in self.lines[:_LINES_SHOWN]:
            yield self.label, one_line(line)
        if len(self.lines) > _LINES_SHOWN:
            yield "", f"and {len(self.lines) - _LINES_SHOWN} more"


class Summary(NamedTuple):
    """A verdict as a heading and sections."""

    status: str
    run: Run
    sections: Sequence[Section]

    @property
    def heading(self) -> str:
        return one_line(f"{self.status}: {self.run.name} (run {self.run.id})")

    def rows(self) -> list[tuple[str, str]]:
        return [row for section in self.sections for row in section.rows()]

    def with_facts(self, **facts: str | None) -> "Summary":
        """Return this summary with a first section for each fact that is not empty."""
        first = [Section(label, [text]) for label, text in facts.items() if text]
        return self._replace(sections=[*first, *self.sections])

    def __str__(self) -> str:
        rows = (f"  {label:<{LABEL_WIDTH}} {text}" for label, text in self.rows())
        return "\n".join([self.heading, *rows])


class Printable(Protocol):
    """The fields of a `Verdict` that are printed. That class imports this module to print."""

    @property
    def status(self) -> str: ...
    @property
    def run(self) -> Run: ...
    @property
    def symptom(self) -> str | None: ...
    @property
    def cause(self) -> Cause | None: ...
    @property
    def secondary(self) -> Sequence[Cause]: ...
    @property
    def warnings(self) -> Sequence[Cause]: ...
    @property
    def bystanders(self) -> Sequence[Cause]: ...
    @property
    def suspects(self) -> Sequence[Suspect]: ...
    @property
    def earlier(self) -> Sequence[Provenance]: ...
    @property
    def checks(self) -> Sequence[Check]: ...
    @property
    def gaps(self) -> Sequence[Gap]: ...


def summarize(verdict: Printable) -> Summary:
    """Return the parts that `str`, a notebook, `show` and `diagnose` all print of a verdict."""
    return Summary(verdict.status, verdict.run, list(_sections(verdict)))


def _sections(verdict: Printable) -> Iterator[Section]:
    run = verdict.run
    if verdict.symptom:
        yield Section("symptom", [_short(verdict.symptom)])
    if verdict.cause:
        yield from _sections_of_cause(verdict.cause, run)
    else:
        yield from _sections_in_place_of_a_cause(verdict)
    yield Section("earlier", [_short(str(each)) for each in verdict.earlier])

    secondary = [_line_of(each, run) for each in verdict.secondary]
    yield Section("secondary", secondary, [each.step for each in verdict.secondary])
    yield from _sections_of_warnings(verdict.warnings, run)
    excused = [f"{_line_of(each, run)} [{each.note}]" for each in verdict.bystanders]
    yield Section("bystander", excused, [each.step for each in verdict.bystanders])
    yield Section("replay", [_short(each) for each in _futile_repairs(verdict)])
    yield Section("gap", [_line_of_gap(gap, run) for gap in verdict.gaps])


def _sections_of_cause(cause: Cause, run: Run) -> Iterator[Section]:
    label = "likely" if cause.basis == "suspected" else "cause"
    yield Section(label, [_line_of(cause, run)], [cause.step], cause.problems)
    if cause.source:
        yield Section("source", [_short(cause.source)])
    basis = filter(None, (BASIS_IN_WORDS[cause.basis], cause.category, cause.note))
    yield Section("basis", ["; ".join(basis)])
    if len(cause.related) > 1 and run.steps:
        yield Section("steps", _trail(run, cause.related))
    yield Section("evidence", [_quoted(each) for each in cause.evidence])
    if cause.rule:
        yield Section("rule", [_short(cause.rule)])
    if cause.advice:
        yield Section("advice", [cause.advice])


def _sections_in_place_of_a_cause(verdict: Printable) -> Iterator[Section]:
    pointed_at = [each for each in verdict.suspects if each.reason]
    passed = sum(check.status == "pass" for check in verdict.checks)
    if pointed_at:
        yield Section("suspect", [_line_of_suspect(each, verdict.run) for each in pointed_at])
    elif verdict.suspects and not verdict.earlier:
        yield Section("suspects", ["nothing in the run points anywhere"])
    elif verdict.status == "passed":
        yield Section("checks", [f"{passed} passed"])
    elif verdict.status == "unchecked" and not verdict.gaps and passed:
        advice = "for a pass, add a judge, an outcome, or a check on the step that writes it"
        yield Section("checks", [f"{passed} passed, but none covers the result; {advice}"])
    elif verdict.status == "unchecked" and not verdict.gaps:
        yield Section("checks", ["no fault seen; for a pass, add a judge, a check or an outcome"])


def _sections_of_warnings(warnings: Sequence[Cause], run: Run) -> Iterator[Section]:
    for warning in warnings[:_LINES_SHOWN]:
        yield Section("warning", [f"{_line_of(warning, run)} [{warning.category}]"], [warning.step])
        if warning.advice:
            yield Section("advice", [warning.advice])
    if len(warnings) > _LINES_SHOWN:
        yield Section("", [f"and {len(warnings) - _LINES_SHOWN} more"])


def _line_of(cause: Cause, run: Run) -> str:
    return described(cause, _step(run, cause.step))


def _line_of_suspect(suspect: Suspect, run: Run) -> str:
    label = label_in(run, suspect.step, suspect.agent)
    return f"{label} ({_step(run, suspect.step)}) {suspect.share:.0%}: {suspect.reason}"


def _line_of_gap(gap: Gap, run: Run) -> str:
    if gap.agent:
        gap = evolve(gap, agent=label_in(run, gap.step, gap.agent))
    return _short(str(gap))


def _quoted(quotation: Quotation) -> str:
    where = "the run" if quotation.step is None else f"step {quotation.step}"
    return f"{where}: {_short(quotation.text)}"


def _short(text: str) -> str:
    return shortened(text, LONGEST_LINE)


def _futile_repairs(verdict: Printable) -> list[str]:
    """Return what each repair that did not help showed, unless a bystander's note says it."""
    shown = {each.note for each in verdict.bystanders}
    reasons = []
    for check in verdict.checks:
        traits = traits_of(check)
        is_repair = traits.of_replay and traits.subject != "run"
        if is_repair and check.status == "pass" and check.reason not in shown:
            shown.add(check.reason)
            reasons.append(check.reason)
    return reasons


def _step(run: Run, index: int | None) -> str:
    """Return a step's number, with the agents around the worker that answers for it."""
    around = agents_around(run, index)
    if around:
        return f"step {index}, in {around}"
    return f"step {index}"


def _trail(run: Run, indexes: tuple[int, ...]) -> list[str]:
    """Return the line that shows a mistake's path, unless it never left the step that made it."""
    first_steps: dict[int, int] = {}
    for index in indexes:
        first_steps.setdefault(worker_of(run, run.steps[index]).index, index)
    if len(first_steps) < 2:
        return []
    names = [f"{label_at(run, index)} ({index})" for index in first_steps.values()]
    if len(names) > _LONGEST_TRAIL:
        names = [*names[: _LONGEST_TRAIL - 2], "...", names[-1]]
    return [" > ".join(names)]
