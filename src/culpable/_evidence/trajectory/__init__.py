"""Trajectory analysis: the earliest step whose correction would have saved a run.

The judge reads each step once, and in that one reading finds where the failure shows, who used
whose output, the mistakes and the retries. Code draws the two graphs and the shortlist from that,
and the judge is asked about each step on it.
"""

from collections.abc import Sequence
from typing import Literal

from culpable._async import Plan
from culpable._evidence.detectors import DETECTORS, Scan
from culpable._evidence.detectors.instructions import ignored_instructions
from culpable._evidence.trajectory.findings import Findings
from culpable._evidence.trajectory.prompts import Prompts
from culpable._evidence.trajectory.shortlist import Candidate, shortlist
from culpable._evidence.trajectory.windows import Window, windows_of
from culpable._graph.order import Order, end_of
from culpable._judging.session import JudgeSession, NoAnswer
from culpable._judging.truncate import cut, size_of
from culpable._model import Check, Hint, Json, Run, Signal
from culpable._text import shortened
from culpable._values.messages import latest, without_metadata

_MOST_WINDOWS = 100
_EVIDENCE_CHARS = (3_000, 6_000)


def analyse(
    run: Run, judge: JudgeSession, signals: Sequence[Signal], hints: Sequence[Hint]
) -> Plan[list[Check]]:
    """At most one failed check, a passed one for each lead that it cleared, and perhaps a gap."""
    if not run.steps:
        return []
    if not judge.can_generate:
        return [_gap([NoAnswer("the judge has no generate()", skipped=True)])]
    analysis = _Analysis(run, judge, signals, hints)
    yield from analysis.read()
    found = yield from analysis.test(shortlist(run, analysis.findings, analysis.hints))
    if invented := sorted(analysis.findings.invented):
        cited = shortened(", ".join(map(str, invented)), 60)
        analysis.undone.append(NoAnswer(f"the judge cited steps that do not exist: {cited}"))
    return [*found, _gap(analysis.undone)] if analysis.undone else found


class _Analysis:
    def __init__(
        self, run: Run, judge: JudgeSession, signals: Sequence[Signal], hints: Sequence[Hint]
    ) -> None:
        self.run, self.judge = run, judge
        ignored = (
            Hint(kind="ignored_instruction", step=each.step, reason=each.reason)
            for each in ignored_instructions(Scan(run))
        )
        self.hints = list(dict.fromkeys([*hints, *ignored]))
        self.findings = Findings(len(run.steps))
        self.undone: list[NoAnswer] = []
        self._prompts = Prompts(run, signals, judge.max_chars)
        self._first_unread = len(run.steps)
        flags: dict[int, list[str]] = {}
        for hint in self.hints:
            if DETECTORS[hint.kind].to_judge != "hidden":
                flags.setdefault(hint.step, []).append(f"{hint.kind}: {hint.reason}")
        self._windows = windows_of(run, flags, self._prompts.room)

    def read(self) -> Plan[None]:
        """Stages 1 to 3."""
        windows = self._windows[:_MOST_WINDOWS]
        fed = {edge.target for edge in self.run.edges if edge.observed}
        answers = yield from self.judge.generate(
            [
                self._prompts.read(
                    window,
                    is_last=window is self._windows[-1],
                    edges_known=fed.issuperset(range(max(window.first, 1), window.last + 1)),
                )
                for window in windows
            ]
        )
        too_long = NoAnswer(f"the run needs more than {_MOST_WINDOWS} windows")
        answers += [too_long] * (len(self._windows) - len(windows))
        unread: dict[NoAnswer, list[Window]] = {}
        for window, answer in zip(self._windows, answers, strict=True):
            if isinstance(answer, NoAnswer):
                unread.setdefault(answer, []).append(window)
                self._first_unread = min(self._first_unread, window.first)
            else:
                self.findings.add(answer)
        for why, missed in unread.items():
            which = f"{len(missed)} of {len(answers)} windows, from step {missed[0].first},"
            what = f"{which} went unread" if len(answers) > 1 else "the run went unread"
            self.undone.append(NoAnswer(f"{what}: {why.reason}", why.skipped))
        if len(answers) > 1 and (self.findings.mistakes or self.findings.retries):
            yield from self._join()

    def _join(self) -> Plan[None]:
        notes = self.findings.notes()
        if size_of(notes) > self._prompts.room:
            notes = cut(notes, self._prompts.room)
            self.undone.append(NoAnswer("the notes on the windows were cut to fit the judge"))
        (answer,) = yield from self.judge.generate([self._prompts.join(notes)])
        if isinstance(answer, NoAnswer):
            self.undone.append(NoAnswer(f"the windows were not joined: {answer.reason}"))
        else:
            self.findings.add(answer)

    def test(self, candidates: list[Candidate]) -> Plan[list[Check]]:
        """Stage 5. Nobody is blamed who comes after something that could not be examined."""
        at = {end_of(each.step): [each] for each in candidates if each.step < self._first_unread}
        candidates = Order(self.run).sorted(at, key=lambda each: self.run.steps[each.step].agent)
        answers = yield from self.judge.generate(
            [self._prompts.mend(c.step, self._evidence(c, candidates)) for c in candidates]
        )
        qualified: list[tuple[Candidate, Json]] = []
        leads = {hint.step for hint in self.hints if DETECTORS[hint.kind].grade != "hint"}
        cleared = []
        for candidate, answer in zip(candidates, answers, strict=True):
            if isinstance(answer, NoAnswer):
                self.undone.append(
                    NoAnswer(f"step {candidate.step} was not tested: {answer.reason}")
                )
                qualified = [each for each in qualified if each[1]["part"] == "author"]
                break
            if answer["would_succeed"]:
                qualified.append((candidate, answer))
            elif candidate.step in leads:
                cleared.append(_check(candidate, "pass", answer["reason"]))
        qualified.sort(key=lambda each: each[1]["part"] != "author")
        return cleared + [_check(each, "fail", answer["reason"]) for each, answer in qualified[:1]]

    def _evidence(self, candidate: Candidate, candidates: list[Candidate]) -> Json:
        steps, (least, most) = self.run.steps, _EVIDENCE_CHARS
        share = sum(window.size for window in self._windows) // 6
        room = min(max(share, least), most, self._prompts.room)
        step, later = steps[candidate.step], candidate.related[1:]
        own = {"input": latest(step.input), "output": latest(step.output), "error": step.error}
        onward = [
            {
                "step": i,
                "agent": steps[i].agent,
                "output": steps[i].error or latest(steps[i].output),
            }
            for i in dict.fromkeys([*later[:2], *later[-1:]])
        ]
        others = {f"step {each.step}": each.what for each in candidates if each is not candidate}
        return {
            "step": step.index,
            "agent": step.agent,
            "suspected_of": candidate.what,
            **{key: cut(without_metadata(v), room // 3) for key, v in own.items() if v is not None},
            "later": cut(without_metadata(onward), room // 5),
            "other_suspects": cut(others, room // 8),
        }


def _check(candidate: Candidate, status: Literal["pass", "fail"], reason: str) -> Check:
    return Check(
        name="trajectory",
        status=status,
        step=candidate.step,
        source="model",
        method="trajectory",
        category=candidate.category,
        reason=shortened(reason.strip() or candidate.what, 2000),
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
