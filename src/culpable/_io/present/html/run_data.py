"""One run as the page holds it: its line in the list, and all that the inspector draws."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from culpable._io.present import highlight
from culpable._io.present.html.figures import Figure, arrow, text
from culpable._io.present.html.values import Cut, Values
from culpable._io.present.prompts import prompt_of
from culpable._io.present.step_rows import Row, facts_of, rows_of
from culpable._io.present.units import duration, moment
from culpable._model import Cause, Json, Run, Verdict
from culpable._model.cause import labels_of
from culpable._model.graph.episode import ANSWER, INPUT, episode_of
from culpable._model.graph.traverse import path_from, reached_from
from culpable._model.metadata import pairs_in
from culpable._model.run import is_tool
from culpable._model.values.messages import is_history, is_message, latest, role_of, text_of

_LISTED = 50
_NEAR_THE_CAUSE = 4


class Detail(NamedTuple):
    """How much of a run is kept."""

    opening: Cut
    """Of the payloads that show its cause or a figure."""
    rest: Cut | None
    """Of the other payloads. `None` leaves them out."""
    steps: int


DETAILS = (
    Detail(Cut(), Cut(), 5000),
    *(Detail(Cut(n, n // 40), Cut(n, n // 40), 2000) for n in (300_000, 90_000, 30_000, 9000)),
    Detail(Cut(4000, 60), Cut(1500, 40, 8), 500),
    Detail(Cut(2000, 30, 8), Cut(300, 12, 5), 500),
    Detail(Cut(2000, 20, 6), None, 200),
    Detail(Cut(300, 6, 3), None, 40),
)
"""From the whole run down to the least that is worth holding."""


def line_of(verdict: Verdict) -> dict[str, Json]:
    """What the list of runs says of one."""
    run, cause = verdict.run, verdict.cause
    place, reason, accused, warning = "", verdict.symptom or "", "", ""
    if cause:
        agent, consumer = labels_of(cause)
        place = arrow(agent or cause.kind, consumer)
        reason = cause.reason or cause.category or reason
        if cause.basis == "suspected":
            reason = f"(likely) {reason}"
        if cause.step is not None and run.steps:
            accused = run.steps[cause.step].label  # Such as a model call inside the cause's agent.
    if verdict.warnings:
        warning = f"{_place(verdict.warnings[0])}: {verdict.warnings[0].reason}"
    started = moment(run.started_at)
    thread = run.thread and f"thread {run.thread}"
    facts = [started and f"{started} UTC", duration(run.latency_ms), thread, *run.tags[:8]]
    return _filled(
        id=run.id,
        name=text(run.name),
        status=verdict.status,
        facts=[text(fact, 80) for fact in facts if fact],
        place=text(place, 400),
        reason=text(reason, 140),
        fingerprint=verdict.fingerprint,
        accused=text(accused),
        warning=text(warning, 140),
        asked=text(" ".join(text_of(latest(run.input))[:400].split()), 120),
    )


class RunData:
    """All that the inspector draws of a run, in one `detail`. Its payloads go into `values`."""

    def __init__(self, verdict: Verdict, values: Values, detail: Detail) -> None:
        self._verdict = verdict
        self._run = verdict.run
        self._values = values
        self._detail = detail
        quotations = (each for _, cause in _listed(verdict) for each in cause.evidence[:_LISTED])
        self._quotations = list(dict.fromkeys(quotations))

    def to_json(self, citing: Mapping[int, Figure], is_baseline: bool) -> Json:
        """Return the data. `citing` has the figures that cite this run, by their numbers."""
        verdict, run, cause, detail = self._verdict, self._run, self._verdict.cause, self._detail
        opening = highlight.of_verdict(verdict)
        views = {}
        for number, figure in citing.items():
            sides = figure.find and figure.find(verdict)
            if sides:
                views[number] = _without_notes(sides) if is_baseline else sides
        path = _path(cause, run) if cause else []
        keep = [*path, *(side.step for sides in (opening, *views.values()) for side in sides)]
        rows = rows_of(verdict, detail.steps, [index for index in keep if isinstance(index, int)])
        return _filled(
            symptom=text(verdict.symptom or "", 600),
            metadata=[text(pair, 640) for pair in pairs_in(run.metadata)],
            findings=list(_findings(verdict)),
            asides=_asides(verdict),
            path=path,
            stepCount=len(run.steps),
            steps=list(self._steps(rows)),
            chat=run.transcript and detail.rest and self._chat(rows, detail.rest),
            prompt=cause and self._prompt(cause),
            ends=self._view(highlight.ENDS, detail.rest or detail.opening),
            opening=self._view(opening, detail.opening),
            views={number: self._view(sides, detail.opening) for number, sides in views.items()},
        )

    def _view(self, sides: highlight.Sides, cut: Cut) -> Json:
        """For each side: its step, what that did with it, its value's number, and its marks."""
        payloads = []
        for side in sides:
            marked = [mark.location for mark in side.marks]
            payloads.append((side.step, self._values.add(side.value(self._run), cut, marked)))
        view = []
        numbers = self._values.with_quotations(payloads, self._quotations, self._run)
        for side, number in zip(sides, numbers, strict=True):
            verb, _ = side.verb_and_value(self._run)
            marks = [[mark.location, text(mark.note, 600)] for mark in side.marks[:_LISTED]]
            view.append([side.step, verb, number, *marks])
        return view

    def _steps(self, rows: list[Row]) -> Iterator[Json]:
        checks: dict[int | None, list[Json]] = defaultdict(list)
        for check in sorted(self._verdict.checks, key=lambda check: check.status == "pass"):
            for index in {check.step, check.consumer_step} - {None}:
                checks[index].append([check.status, text(check.name), text(check.reason, 600)])
        cut = self._detail.rest
        for row in rows:
            step = row.step
            yield {"index": step.index} | _filled(
                agent=text(step.label),
                source=text(step.source or "", 300),
                depth=row.depth,
                facts=text(" · ".join(facts_of(step))),
                standing=row.standing,
                remark=text(row.remark, 300),
                leftOut=row.left_out,
                checks=checks[step.index][:_LISTED],
                view=cut and self._view(highlight.of_step(step.index, self._verdict), cut),
            )

    def _prompt(self, cause: Cause) -> int | None:
        """Return the number of the prompt that holds the broken rule, which is marked in it."""
        prompt = prompt_of(cause, self._run)
        if prompt is None:
            return None
        before, sentence, after = prompt
        if len("".join(prompt)) > self._detail.opening.characters:
            half = self._detail.opening.characters // 2
            before, after = f"… {before[-half:]}", f"{after[:half]} …"
        number = self._values.number_of(before + sentence + after)
        return self._values.quoted(number, len(before), len(before + sentence))

    def _chat(self, rows: list[Row], cut: Cut) -> list[Json]:
        """Return a transcript's turns in order, each after its step's index if it is a step."""
        run, values = self._run, self._values
        payloads: list[tuple[int | None, int]] = []
        speakers: dict[int, int] = {}
        for step in (row.step for row in rows):
            if is_history(step.input) and not is_tool(step):
                for message in _since_last_reply(step.input):
                    payloads.append((step.index, values.add(message, cut)))
            elif step.index == 0 and run.input is not None:
                payloads.append((0, values.turn({"role": "user", "content": run.input}, cut)))
            content = highlight.Side(step.index, "output").value(run)
            role = "tool" if is_tool(step) else "assistant"
            turn = {"role": role, "name": step.label, "content": content, "is_error": step.error}
            speakers[len(payloads)] = step.index
            payloads.append((step.index, values.turn(turn, cut)))
        for signal in run.signals:
            if signal.kind == "comment":
                payloads.append((None, values.turn({"role": "user", "content": signal.value}, cut)))
        numbers = values.with_quotations(payloads, self._quotations, run)
        return [[speakers.get(place), number] for place, number in enumerate(numbers)]


def _without_notes(sides: highlight.Sides) -> highlight.Sides:
    """The sides for a run of the baseline, since a drift's note tells of today's runs."""
    one, other = (s._replace(marks=tuple(m._replace(note="") for m in s.marks)) for s in sides)
    return one, other


def _filled(**fields: Json) -> dict[str, Json]:
    return {name: value for name, value in fields.items() if value}


def _place(cause: Cause) -> str:
    return cause.place.replace(" -> ", " → ")


def _listed(verdict: Verdict) -> Iterator[tuple[str, Cause]]:
    """Yield the findings that the page lists, each after its standing."""
    if verdict.cause:
        yield "cause", verdict.cause
    yield from (("secondary", each) for each in verdict.secondary[:_LISTED])
    yield from (("warning", each) for each in verdict.warnings[:_LISTED])
    yield from (("bystander", each) for each in verdict.bystanders[:_LISTED])


def _findings(verdict: Verdict) -> Iterator[Json]:
    for standing, cause in _listed(verdict):
        yield {"standing": standing, "step": cause.step} | _filled(
            place=text(_place(cause)),
            reason=text(cause.reason or cause.category or "", 600),
            category=text(cause.category or ""),
            source=text(cause.source or "", 300),
            basis=cause.basis,
            rule=text(cause.rule or "", 600),
            evidence=[
                [each.step, text(" ".join(each.text.split()), 400)]
                for each in cause.evidence[:_LISTED]
            ],
            note=text(cause.note, 300),
            advice=text(cause.advice, 600),
        )


def _asides(verdict: Verdict) -> list[Json]:
    asides = [["Earlier", text(str(each), 400)] for each in verdict.earlier[:_LISTED]]
    asides += [["Gap", text(str(gap), 300)] for gap in verdict.gaps[:_LISTED]]
    lists = verdict.secondary, verdict.warnings, verdict.bystanders, verdict.gaps
    not_listed = sum(len(each[_LISTED:]) for each in lists)
    if not_listed:
        asides.append(["Not listed", f"{not_listed:,} more findings and gaps"])
    return asides


def _since_last_reply(history: list[Json]) -> list[Json]:
    """What a speaker newly heard from those who are no steps."""
    heard = []
    for message in filter(is_message, reversed(history)):
        if role_of(message) in ("user", "system"):
            heard.append(message)
        elif role_of(message) != "tool":
            break
    return heard[::-1]


def _path(cause: Cause, run: Run) -> list[Json]:
    """Steps from the run's input to the cause, and on from there to the result.

    `{"leftOut": n}` stands for steps that are not named. With 0, it parts two that nothing joins.
    """
    links = dict.fromkeys(link[:2] for link in episode_of(run).links)
    start = INPUT if cause.step is None else cause.step
    # `path_from` gives the way back, so each of these is reversed and loses its last step.
    before = path_from(start, reached_from([INPUT], links))[:0:-1]
    if not before and start != INPUT:
        before = [INPUT]
    onward: Sequence[int] = cause.related
    if cause.related[:1] != (start,):
        onward = path_from(ANSWER, reached_from([start], links))[:0:-1]
    steps = [index for index in (*before, start, *onward[1:]) if index != ANSWER]
    path: list[Json] = []
    last_named = 0
    for place in range(1, len(steps)):
        is_near_the_cause = abs(place - len(before)) <= _NEAR_THE_CAUSE
        if is_near_the_cause or place in (1, len(steps) - 1):
            left_out = place - last_named - 1
            if left_out or (steps[last_named], steps[place]) not in links:
                path.append({"leftOut": left_out})
            path.append(steps[place])
            last_named = place
    return path
