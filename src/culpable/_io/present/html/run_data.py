"""One run as the page holds it: its line in the list, and all that the inspector draws."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from culpable._io.present import highlight
from culpable._io.present.html.figures import Figure, place_of, text
from culpable._io.present.html.quoted import Payload, with_quotations
from culpable._io.present.html.values import Cut, Values
from culpable._io.present.prompts import prompt_of
from culpable._io.present.step_rows import Row, facts_of, rows_of
from culpable._io.present.units import duration, moment
from culpable._model import Cause, Json, Run, Verdict
from culpable._model.cause import labels_of
from culpable._model.evidence import Quotation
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
    steps: int


WHOLE = Detail(Cut(), Cut(), 5000)
LESS = (
    *(Detail(Cut(n, n // 40), Cut(n, n // 40), 2000) for n in (300_000, 90_000, 30_000, 9000)),
    Detail(Cut(4000, 60), Cut(1500, 40, 8), 500),
    Detail(Cut(2000, 30, 8), Cut(300, 12, 5), 500),
    Detail(Cut(2000, 20, 6), None, 200),
    Detail(Cut(300, 6, 3), None, 40),
)


def line_of(verdict: Verdict) -> dict[str, Json]:
    """What the list of runs says of one."""
    run, cause = verdict.run, verdict.cause
    warning = next(iter(verdict.warnings), None)
    ends = labels_of(cause) if cause else None
    reason = (cause and (cause.reason or cause.category)) or verdict.symptom or ""
    if cause and cause.basis == "suspected":
        reason = f"(likely) {reason}"
    started = moment(run.started_at)
    thread = run.thread and f"thread {run.thread}"
    facts = [started and f"{started} UTC", duration(run.latency_ms), thread, *run.tags[:8]]
    return _filled(
        id=run.id,
        name=text(run.name),
        status=verdict.status,
        facts=[text(fact, 80) for fact in facts if fact],
        place=cause and ends and text(place_of(cause.kind, *ends), 400),
        reason=text(reason, 140),
        fingerprint=verdict.fingerprint,
        accused=_accused(verdict),
        warning=warning and text(f"{_place(warning)}: {warning.reason}", 140),
        asked=text(" ".join(text_of(latest(run.input))[:400].split()), 120),
    )


def _accused(verdict: Verdict) -> str | None:
    """Return the name of the cause's very step, such as a model call inside the cause's agent."""
    cause = verdict.cause
    if cause is None or cause.step is None or not verdict.run.steps:
        return None
    return text(verdict.run.steps[cause.step].label)


def details_of(
    verdict: Verdict,
    citing: Mapping[int, Figure],
    values: Values,
    detail: Detail,
    *,
    is_baseline: bool,
) -> Json:
    """A run with its payloads, which go into `values`. `citing` has figures by their numbers."""
    run, cause = verdict.run, verdict.cause
    quotations = _quotations(verdict)

    def view(sides: highlight.Sides, cut: Cut, *, noted: bool = True) -> Json:
        payloads = []
        for side in sides:
            marked = [mark.location for mark in side.marks]
            payloads.append(Payload(side.step, values.add(side.value(run), cut, marked)))
        numbers = with_quotations(payloads, quotations, run, values)
        return [_side(side, run, at, noted) for side, at in zip(sides, numbers, strict=True)]

    ends = highlight.Side(None, "input"), highlight.Side(None, "output")
    opening = highlight.of_cause(cause, verdict) if cause else ends
    views = {number: found for number, f in citing.items() if (found := f.find(verdict))}
    path = _path(cause, run) if cause else []
    keep = [*path, *(side.step for sides in (opening, *views.values()) for side in sides)]
    rows = rows_of(verdict, detail.steps, frozenset(i for i in keep if isinstance(i, int)))
    checks: dict[int | None, list[Json]] = defaultdict(list)
    for check in sorted(verdict.checks, key=lambda check: check.status == "pass"):
        for index in {check.step, check.consumer_step} - {None}:
            checks[index].append([check.status, text(check.name), text(check.reason, 600)])
    return _filled(
        symptom=text(verdict.symptom or "", 600),
        metadata=[text(pair, 640) for pair in pairs_in(run.metadata)],
        findings=list(_findings(verdict)),
        asides=list(_asides(verdict)),
        path=path,
        stepCount=len(run.steps),
        steps=[
            _step(row, checks[row.step.index])
            | _filled(
                view=detail.rest and view(highlight.of_step(row.step.index, verdict), detail.rest)
            )
            for row in rows
        ],
        chat=run.transcript and detail.rest and _chat(run, rows, quotations, values, detail.rest),
        prompt=cause and _prompt(cause, run, values, detail.opening),
        ends=view(ends, detail.rest or detail.opening),
        opening=view(opening, detail.opening),
        # A drift's note tells of today's runs.
        views={n: view(sides, detail.opening, noted=not is_baseline) for n, sides in views.items()},
    )


def _filled(**fields: Json) -> dict[str, Json]:
    return {name: value for name, value in fields.items() if value}


def _side(side: highlight.Side, run: Run, number: int, noted: bool) -> Json:
    """Its step, what that step did with it, the number of its value, and then its marks."""
    marks = ([mark.location, text(mark.note, 600) * noted] for mark in side.marks[:_LISTED])
    return [side.step, side.verb(run), number, *marks]


def _quotations(verdict: Verdict) -> list[Quotation]:
    """Return what the review quoted for the findings that the page lists."""
    found = (each for _, cause in _listed(verdict) for each in cause.evidence[:_LISTED])
    return list(dict.fromkeys(found))


def _prompt(cause: Cause, run: Run, values: Values, cut: Cut) -> int | None:
    """Return the number of the prompt that holds the broken rule, which is marked in it."""
    prompt = prompt_of(cause, run)
    if prompt is None:
        return None
    if len(prompt.text) <= cut.characters:
        return values.quoted(values.number_of(prompt.text), prompt.start, prompt.end)
    first = max(prompt.start - cut.characters // 2, 0)
    excerpt = f"… {prompt.text[first : prompt.end + cut.characters // 2]} …"
    shift = len("… ") - first
    return values.quoted(values.number_of(excerpt), prompt.start + shift, prompt.end + shift)


def _step(row: Row, checks: list[Json]) -> dict[str, Json]:
    return {"index": row.step.index} | _filled(
        agent=text(row.step.label),
        source=text(row.step.source or "", 300),
        depth=row.depth,
        facts=text(" · ".join(facts_of(row.step))),
        standing=row.standing,
        remark=text(row.remark, 300),
        leftOut=row.left_out,
        checks=checks[:_LISTED],
    )


def _place(cause: Cause) -> str:
    return cause.place.replace(" -> ", " → ")


def _listed(verdict: Verdict) -> Iterator[tuple[str, Cause]]:
    """Yield the findings that the page lists, each after its standing."""
    for standing, causes in (
        ("cause", [verdict.cause] if verdict.cause else []),
        ("secondary", verdict.secondary),
        ("warning", verdict.warnings),
        ("bystander", verdict.bystanders),
    ):
        for cause in causes[:_LISTED]:
            yield standing, cause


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


def _asides(verdict: Verdict) -> Iterator[Json]:
    found = verdict.secondary, verdict.warnings, verdict.bystanders, verdict.gaps
    yield from (["Earlier", text(str(each), 400)] for each in verdict.earlier[:_LISTED])
    yield from (["Gap", text(str(gap), 300)] for gap in verdict.gaps[:_LISTED])
    if more := sum(len(each[_LISTED:]) for each in found):
        yield ["Not listed", f"{more:,} more findings and gaps"]


def _chat(
    run: Run, rows: list[Row], quotations: Sequence[Quotation], values: Values, cut: Cut
) -> list[Json]:
    """Return a transcript's turns in order, each after its step's index if it is a step."""
    payloads: list[Payload] = []
    own_turns = set()

    def add_users(step: int | None, content: Json) -> None:
        payloads.append(Payload(step, values.turn({"role": "user", "content": content}, cut)))

    for step in (row.step for row in rows):
        if is_history(step.input) and not is_tool(step):
            for heard in _since_last_reply(step.input):
                payloads.append(Payload(step.index, values.add(heard, cut)))
        elif step.index == 0 and run.input is not None:
            add_users(0, run.input)
        said = highlight.Side(step.index, "output").value(run)
        role = "error" if step.error else "tool" if is_tool(step) else "assistant"
        turn = {"role": role, "name": step.label, "content": said}
        own_turns.add(len(payloads))
        payloads.append(Payload(step.index, values.turn(turn, cut)))
    for signal in run.signals:
        if signal.kind == "comment":
            add_users(None, signal.value)
    numbers = with_quotations(payloads, quotations, run, values)
    return [
        [each.step if at in own_turns else None, numbers[at]] for at, each in enumerate(payloads)
    ]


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
    before = path_from(start, reached_from([INPUT], links))[:0:-1] or [INPUT] * (start != INPUT)
    onward = path_from(ANSWER, reached_from([start], links))[:0:-1]
    later = cause.related if cause.related[:1] == (start,) else onward
    steps = [index for index in (*before, start, *later[1:]) if index != ANSWER]
    path: list[Json] = []
    last = 0
    for at, index in enumerate(steps):
        if at and (abs(at - len(before)) <= _NEAR_THE_CAUSE or at in (1, len(steps) - 1)):
            if at - last > 1 or (steps[last], index) not in links:
                path.append({"leftOut": at - last - 1})
            path.append(index)
            last = at
    return path
