"""The review: a judge reads a whole run, and says which mistakes were made in it.

1. One question shows the run, and asks for mistakes with quotations. A long run takes several.
2. Code looks the quotations up, and drops an accusation that the record does not bear out.
3. Each harm is followed back to where it began, and put to the judge again with only what that
   step had received.

What comes of it is checks. The rule decides, as it does for all other evidence.
"""

from collections.abc import Sequence
from typing import Literal

from culpable._evidence.judging.session import JudgeSession, NoAnswer, Request
from culpable._evidence.review import prompts
from culpable._evidence.review.entries import entries_known_to, reading_of
from culpable._evidence.review.lines import Line, excerpt, window_with, windows_of
from culpable._evidence.review.mistakes import Mistake, Origin, Unfounded, Verifier, origins_of
from culpable._evidence.review.quotations import Passage
from culpable._evidence.review.record import Entry
from culpable._model import Cause, Check, Json, Run, Step, Verdict, evolve
from culpable._model.methods import FAILURE_REVIEW_NAME, REVIEW_NAME
from culpable._model.text import shortened
from culpable._model.workers import worker_of
from culpable._runtime.plans import Plan

_MOST_WINDOWS = 100
_MOST_CONFIRMED = 3
_MOST_LEADS = 5


def review(verdict: Verdict, leads: Sequence[Cause], judge: JudgeSession) -> Plan[list[Check]]:
    """Have the judge read the run of a verdict so far, and return what it found.

    The first check says whether the run was read whole. After it come a `mistake` for each harm,
    which passes if the judge did not confirm it, and a `slip` for each mistake that did no harm.
    """
    reviewing = _Review(verdict, leads, judge)
    reported = yield from reviewing.read()
    mistakes = reviewing.verify(reported)
    origins = origins_of(verdict.run, mistakes)
    accusations = yield from reviewing.confirm(origins)
    on_a_path = {step for origin in origins for step in (origin.mistake.step, *origin.related[:1])}
    slips = [
        _check_of(mistake, "slip")
        for mistake in mistakes
        if not mistake.harm and mistake.step not in on_a_path
    ]
    return [*reviewing.summary(), *accusations, *slips]


class _Review:
    """One review under way, with what it has had to leave undone."""

    def __init__(self, verdict: Verdict, leads: Sequence[Cause], judge: JudgeSession) -> None:
        self._run = verdict.run
        self._symptom = verdict.symptom
        self._judge = judge
        self._reading = reading_of(verdict.run, verdict.signals)
        self._entries = self._reading.entries
        self._asides = self._asides_on(leads)
        self._windows: list[list[Line]] = []
        self._first_unread = len(self._entries)
        self._undone: list[NoAnswer] = []
        self._unfounded: list[str] = []

    def read(self) -> Plan[list[Json]]:
        """Return the mistakes that the judge reports in the whole run."""
        answers = yield from self._judge.generate(self._questions_on_windows)
        too_long = NoAnswer(f"the run needs more than {_MOST_WINDOWS} windows")
        answers += [too_long] * (len(self._windows) - len(answers))
        self._note_unread(answers)
        notes = [answer for answer in answers if not isinstance(answer, NoAnswer)]
        reported = [mistake for note in notes for mistake in note["mistakes"]]
        if len(answers) == 1 or not any(mistake["harm"] for mistake in reported):
            return reported
        (joined,) = yield from self._judge.generate(lambda size: [self._to_join(notes, size)])
        if isinstance(joined, NoAnswer):
            self._undone.append(NoAnswer(f"the windows were not joined: {joined.reason}"))
            return []
        return list(joined["mistakes"])

    def verify(self, reported: Sequence[Json]) -> list[Mistake]:
        """Return the mistakes whose quotations are in the record."""
        verifier = Verifier(self._run, self._reading)
        mistakes = []
        for report in reported:
            try:
                mistake = verifier.verified(report)
            except Unfounded as why:
                if report["harm"]:
                    self._unfounded.append(str(why))
                continue
            # What could not be read may have caused whatever came after it.
            if mistake is None or mistake.entry >= self._first_unread:
                continue
            if self._symptom or not mistake.by_user:
                mistakes.append(mistake)
        return mistakes

    def confirm(self, origins: Sequence[Origin]) -> Plan[list[Check]]:
        """Return a check for each origin, which fails if it is a harm also in isolation."""
        checks = [self._accusation(origin) for origin in origins if origin.mistake.by_user]
        due = [origin for origin in origins if not origin.mistake.by_user]
        for start in range(0, len(due), _MOST_CONFIRMED):
            checks += yield from self._confirmed(due[start : start + _MOST_CONFIRMED])
            if any(check.status == "fail" and check.step is not None for check in checks):
                break
        return checks

    def summary(self) -> list[Check]:
        """Return the check on the reading itself, and a gap for accusations that were dropped."""
        if self._undone:
            reason = "; ".join(dict.fromkeys(why.reason for why in self._undone))
            reading = _gap(REVIEW_NAME, reason, all(why.skipped for why in self._undone))
        else:
            name = FAILURE_REVIEW_NAME if self._symptom else REVIEW_NAME
            reason = "the judge read the whole run"
            reading = Check(
                name=name, status="pass", source="model", method="review", reason=reason
            )
        if not self._unfounded:
            return [reading]
        reason = "an accusation was dropped: " + "; ".join(dict.fromkeys(self._unfounded))
        return [reading, _gap("quotations", reason)]

    def _asides_on(self, leads: Sequence[Cause]) -> list[str]:
        asides = []
        if self._reading.turn_starts:
            asides.append(prompts.about_the_turn(self._reading.turn_starts))
        if self._symptom:
            asides.append(prompts.about_the_failure(self._symptom))
        flagged = []
        for lead in leads[:_MOST_LEADS]:
            number = _last_entry_of(lead.step, self._run, self._entries)
            if number is not None:
                flagged.append({"entry": number, "flag": lead.reason})
        if flagged:
            asides.append(prompts.about_the_leads(flagged))
        return asides

    def _questions_on_windows(self, max_chars: int) -> list[Request]:
        self._windows = windows_of(
            self._entries, prompts.room_for_the_record(max_chars, self._asides)
        )
        total = len(self._windows)
        requests = []
        for number, window in enumerate(self._windows[:_MOST_WINDOWS], 1):
            asides = list(self._asides)
            if total > 1:
                asides.append(prompts.about_the_part(number, total))
            requests.append(prompts.request(self._entries, window, asides))
        return requests

    def _note_unread(self, answers: Sequence[Json | NoAnswer]) -> None:
        read_up_to = 0
        for window, answer in zip(self._windows, answers, strict=True):
            if isinstance(answer, NoAnswer):
                what = "the run" if len(answers) == 1 else "part of the run"
                self._undone.append(
                    NoAnswer(f"{what} went unread: {answer.reason}", answer.skipped)
                )
                self._first_unread = min(self._first_unread, read_up_to)
            read_up_to = window[-1].number + 1

    def _to_join(self, notes: Sequence[Json], max_chars: int) -> Request:
        room = prompts.room_for_the_record(max_chars, self._asides)
        cited = {int(mistake["entry"]) for note in notes for mistake in note["mistakes"]}
        lines = excerpt(self._entries, cited.intersection(range(len(self._entries))), room // 2)
        asides = [*self._asides, prompts.to_join(notes, room // 2)]
        return prompts.request(self._entries, lines, asides)

    def _confirmed(self, origins: Sequence[Origin]) -> Plan[list[Check]]:
        known = [entries_known_to(self._run, self._run.steps[o.mistake.step]) for o in origins]

        def questions(max_chars: int) -> list[Request]:
            pairs = zip(origins, known, strict=True)
            return [self._to_confirm(o.mistake, entries, max_chars) for o, entries in pairs]

        answers = yield from self._judge.generate(questions)
        checks = []
        for origin, entries, answer in zip(origins, known, answers, strict=True):
            accusation = self._accusation(origin)
            if isinstance(answer, NoAnswer):
                reason = f"a mistake in step {accusation.step} was not confirmed: {answer.reason}"
                self._undone.append(NoAnswer(reason, answer.skipped))
                continue
            work = _work_of(origin.mistake.step, entries)
            upheld = [report for report in answer["mistakes"] if report["entry"] in work]
            if any(report["harm"] for report in upheld):
                checks.append(accusation)
                continue
            checks.append(evolve(accusation, status="pass"))
            if upheld:
                checks.append(_check_of(origin.mistake, "slip"))
        return checks

    def _to_confirm(self, mistake: Mistake, entries: Sequence[Entry], max_chars: int) -> Request:
        number = _entry_like(self._entries[mistake.entry], mistake.step, entries)
        # A quotation from later in the run is more than the step had.
        everything = Passage([entry.body for entry in entries])
        quotations = [each.text for each in mistake.evidence if everything.find(each.text)]
        claim = {"what": mistake.what, "quotations": quotations, "rule": mistake.rule}
        asides = [prompts.to_confirm(number, claim)]
        room = prompts.room_for_the_record(max_chars, asides)
        return prompts.request(entries, window_with(number, entries, room), asides)

    def _accusation(self, origin: Origin) -> Check:
        mistake = origin.mistake
        check = evolve(_check_of(mistake, "mistake"), related=origin.related)
        if mistake.by_user:
            return evolve(check, step=None, category="misleading_request")
        if mistake.category == "bad_handoff" and (consumer := self._consumer_of(mistake)):
            return evolve(check, consumer=consumer.agent, consumer_step=consumer.index)
        return check

    def _consumer_of(self, mistake: Mistake) -> Step | None:
        """Return the next agent that was seen to get the accused one's work, or else to work."""
        run = self._run
        producer = worker_of(run, run.steps[mistake.step])
        later = [edge.target for edge in run.edges if edge.source == producer.index]
        later += [entry.step for entry in self._entries[mistake.entry :] if entry.step is not None]
        for index in later:
            consumer = worker_of(run, run.steps[index])
            if consumer.kind == "agent" and consumer.label != producer.label:
                return consumer
        return None


def _gap(name: str, reason: str, skipped: bool = False) -> Check:
    status: Literal["skipped", "error"] = "skipped" if skipped else "error"
    reason = shortened(reason, 2000)
    return Check(name=name, status=status, source="model", method="review", reason=reason)


def _check_of(mistake: Mistake, name: Literal["mistake", "slip"]) -> Check:
    return Check(
        name=name,
        status="fail",
        step=mistake.step,
        source="model",
        method="review",
        category=mistake.category,
        reason=mistake.what,
        evidence=mistake.evidence,
        rule=mistake.rule,
        advice=mistake.advice,
    )


def _work_of(step: int, entries: Sequence[Entry]) -> list[int]:
    """Return the numbers of the entries that a step wrote."""
    return [number for number, entry in enumerate(entries) if entry.step == step and entry.is_work]


def _entry_like(accused: Entry, step: int, entries: Sequence[Entry]) -> int:
    """Return the accused entry's number among a step's own, or else that of its last work."""
    work = _work_of(step, entries)
    for number in work:
        if entries[number].body == accused.body:
            return number
    return work[-1] if work else len(entries) - 1


def _last_entry_of(index: int | None, run: Run, entries: Sequence[Entry]) -> int | None:
    """Return the last entry that a step wrote, itself or through a step inside it."""
    for number in reversed(range(len(entries))):
        step = entries[number].step
        while step is not None and entries[number].is_work:
            if step == index:
                return number
            step = run.steps[step].parent
    return None
