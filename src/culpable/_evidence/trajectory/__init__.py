"""Trajectory analysis: the earliest step whose correction would have saved a run.

The judge reads each step once, and in that one reading finds where the failure shows, who used
whose output, the mistakes, the retries and the step that it thinks decisive. Code draws the two
graphs, and where they put up an earlier rival to that step, the judge compares all the suspects.
"""

import sys
from collections.abc import Sequence
from typing import Literal

from culpable._async import Plan
from culpable._evidence.detectors import DETECTORS
from culpable._evidence.dialogue import is_person
from culpable._evidence.trajectory.excerpt import excerpt
from culpable._evidence.trajectory.findings import Findings
from culpable._evidence.trajectory.prompts import Prompts
from culpable._evidence.trajectory.shortlist import Candidate, shortlist
from culpable._evidence.trajectory.windows import Window, windows_of
from culpable._judging.session import JudgeSession, NoAnswer, Request
from culpable._judging.truncate import cut, size_of
from culpable._model import Check, Hint, Run, Signal, evolve
from culpable._text import shortened

_MOST_WINDOWS = 100
_COMPARED_WHOLE = 6_000
"""Of a longer run the comparison sees a third, which keeps the cost near that of one reading."""


def analyse(
    run: Run, judge: JudgeSession, signals: Sequence[Signal], hints: Sequence[Hint]
) -> Plan[list[Check]]:
    """At most one failed check, a passed one for each lead that it cleared, and perhaps a gap."""
    if not run.steps:
        return []
    if not judge.can_generate:
        return [_gap([NoAnswer("the judge has no generate()", skipped=True)])]
    # Hints misfire too often to be shown to a judge.
    signs = [hint for hint in dict.fromkeys(hints) if DETECTORS[hint.kind].grade != "hint"]
    analysis = _Analysis(run, judge, signals, signs)
    yield from analysis.read()
    found = yield from analysis.compare(shortlist(run, analysis.findings, signs))
    if invented := sorted(analysis.findings.invented):
        cited = shortened(", ".join(map(str, invented)), 60)
        analysis.undone.append(NoAnswer(f"the judge cited steps that do not exist: {cited}"))
    return [*found, _gap(analysis.undone)] if analysis.undone else found


class _Analysis:
    def __init__(
        self, run: Run, judge: JudgeSession, signals: Sequence[Signal], signs: Sequence[Hint]
    ) -> None:
        self.run, self.judge, self._signals = run, judge, signals
        self.findings = Findings(len(run.steps))
        self.undone: list[NoAnswer] = []
        self._first_unread = len(run.steps)
        self._windows: list[Window] = []
        self._flags: dict[int, list[str]] = {}
        for sign in signs:
            self._flags.setdefault(sign.step, []).append(f"{sign.kind}: {sign.reason}")

    def read(self) -> Plan[None]:
        """Stages 1 to 3."""
        answers = yield from self.judge.generate(self._readings)
        too_long = NoAnswer(f"the run needs more than {_MOST_WINDOWS} windows")
        answers += [too_long] * (len(self._windows) - len(answers))
        unread: dict[NoAnswer, list[Window]] = {}
        for window, answer in zip(self._windows, answers, strict=True):
            if isinstance(answer, NoAnswer):
                unread.setdefault(answer, []).append(window)
                self._first_unread = min(self._first_unread, window.first)
            else:
                self.findings.add(answer, of_whole_run=len(answers) == 1)
        for why, missed in unread.items():
            which = f"{len(missed)} of {len(answers)} windows, from step {missed[0].first},"
            what = f"{which} went unread" if len(answers) > 1 else "the run went unread"
            self.undone.append(NoAnswer(f"{what}: {why.reason}", why.skipped))
        found = self.findings
        if len(answers) > 1 and (found.mistakes or found.retries or found.choices):
            yield from self._join()

    def _readings(self, max_chars: int) -> list[Request]:
        run, prompts = self.run, Prompts(self.run, self._signals, max_chars)
        self._windows = windows = windows_of(run, self._flags, prompts.room)
        fed = {edge.target for edge in run.edges if edge.observed}
        return [
            prompts.read(
                window,
                is_whole=len(windows) == 1,
                is_last=window is windows[-1],
                edges_known=run.transcript
                or fed.issuperset(range(max(window.first, 1), window.last + 1)),
            )
            for window in windows[:_MOST_WINDOWS]
        ]

    def _join(self) -> Plan[None]:
        notes = self.findings.notes()

        def joining(max_chars: int) -> list[Request]:
            prompts = Prompts(self.run, self._signals, max_chars)
            return [prompts.join(cut(notes, prompts.room))]

        (answer,) = yield from self.judge.generate(joining)
        if size_of(notes) > Prompts(self.run, self._signals, self.judge.max_chars).room:
            self.undone.append(NoAnswer("the notes on the windows were cut to fit the judge"))
        if isinstance(answer, NoAnswer):
            self.undone.append(NoAnswer(f"the windows were not joined: {answer.reason}"))
        else:
            self.findings.add(answer, of_whole_run=True)

    def compare(self, candidates: list[Candidate]) -> Plan[list[Check]]:
        """Stage 5. Nobody is blamed who comes after something that could not be read."""
        suspects = {each.step: each for each in candidates if each.step < self._first_unread}
        if not suspects:
            return []
        choice, first = self.findings.decisive, suspects[min(suspects)]
        if choice and choice.step == first.step and not first.in_doubt:
            # The graphs agree with the reading, and a later step cannot be the earliest cause.
            return [self._blame(first, choice.why, choice.misled_by_user)]
        (answer,) = yield from self.judge.generate(lambda room: [self._comparison(suspects, room)])
        if isinstance(answer, NoAnswer):
            self.undone.append(NoAnswer(f"the suspects were not compared: {answer.reason}"))
            return []
        parts = {each["step"]: each["part"] for each in answer["suspects"]}
        blamed = suspects.get(answer["decisive_step"])
        if blamed and parts.get(blamed.step) == "none":
            blamed = None
        found = [
            _check(each, "pass", "the judge examined it, and found that it is not the cause")
            for each in suspects.values()
            if each.step in self._flags and each is not blamed
        ]
        if blamed:
            found.append(self._blame(blamed, answer["reason"], parts.get(blamed.step) == "user"))
        return found

    def _blame(self, suspect: Candidate, reason: str, misled_by_user: bool) -> Check:
        check = _check(suspect, "fail", reason)
        if misled_by_user or is_person(self.run.steps[suspect.step]):
            return evolve(check, step=None, category="misleading_request")
        return check

    def _comparison(self, suspects: dict[int, Candidate], max_chars: int) -> Request:
        prompts, findings = Prompts(self.run, self._signals, max_chars), self.findings
        decisive = findings.decisive and findings.decisive.step
        listed = [
            {"step": step, "suspected_of": each.what}
            | ({"first_choice": True} if step == decisive else {})
            for step, each in suspects.items()
        ]
        listed = [cut(each, max(prompts.room // 3 // len(listed), 200)) for each in listed]
        (whole,) = windows_of(self.run, self._flags, sys.maxsize)
        mistakes = sorted(findings.mistakes.items(), key=lambda each: each[0] != decisive)
        quotes = [quote for _, mistake in mistakes for quote in mistake.quotes]
        room = max(whole.size // 3, _COMPARED_WHOLE)
        room = min(room, prompts.room - size_of(listed))
        return prompts.compare(listed, excerpt(whole.entries, suspects.keys(), quotes, room))


def _check(candidate: Candidate, status: Literal["pass", "fail"], reason: str) -> Check:
    return Check(
        name="trajectory",
        status=status,
        step=candidate.step,
        source="model",
        method="trajectory",
        category=candidate.category,
        reason=shortened(reason.strip() or candidate.what or "the judge gave no reason", 2000),
        related=candidate.related,
    )


def _gap(undone: list[NoAnswer]) -> Check:
    return Check(
        name="trajectory",
        status="skipped" if all(each.skipped for each in undone) else "error",
        source="model",
        method="trajectory",
        reason=shortened("; ".join(each.reason for each in undone), 2000),
    )
