"""The values at fault in a run that came in with its thread's history, and who introduced them."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from culpable._evidence.detectors import Scan
from culpable._evidence.detectors.complaints import quoted_forms
from culpable._evidence.facts.mentions import mentions_in
from culpable._graph.provenance import answer_of, finder_of, traced_back
from culpable._model import Run, Verdict
from culpable._model.provenance import Provenance
from culpable._model.verdict import earlier_turns, run_in

_MOST_VALUES = 12
_MOST_SHOWN = 3
_LONGEST_REASON = 600


def from_earlier_turns(verdict: Verdict) -> tuple[Provenance, ...]:
    """Pointers, which accuse nobody: a complaint may as well quote a value that is right."""
    run, answer = verdict.run, answer_of(verdict.run)
    turns = functools.cache(functools.partial(earlier_turns, run))  # They are read from disk.
    found: dict[tuple[str | None, int | None], Provenance] = {}
    for forms, must_show in islice(_doubted(verdict, turns), _MOST_VALUES):
        shown = (form for form in forms if not must_show or finder_of(form)(answer))
        ways = (traced_back(run, form, lambda: map(run_in, turns())) for form in shown)
        way = next(filter(None, ways), None)
        if way and way.from_history and (way.agent or not way.earlier_run):
            found.setdefault((way.earlier_run, way.step), way)
    return tuple(found.values())[:_MOST_SHOWN]


def _doubted(
    verdict: Verdict, turns: Callable[[], Sequence[Run | Verdict]]
) -> Iterator[tuple[list[str], bool]]:
    """The ways to write each value, and whether it counts only if the answer states it."""
    for problem in verdict.cause.problems if verdict.cause else ():
        if isinstance(problem.got, str | int | float) and re.search(r"[^\W_]", str(problem.got)):
            yield [str(problem.got)], False
    yield from ((forms, True) for forms in quoted_forms(Scan(verdict.run, verdict.signals)))
    reasons = [check.reason for check in verdict.checks if check.status == "fail"]
    for turn in turns() if verdict.symptom else ():
        reasons += [turn.cause.reason] if isinstance(turn, Verdict) and turn.cause else []
    for reason in reasons:
        yield from (([each.text], True) for each in mentions_in(reason[:_LONGEST_REASON]))
