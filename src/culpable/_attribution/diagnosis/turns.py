"""The values at fault in a run that came in with its thread's history, and who introduced them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeAlias

from culpable._evidence.detectors import Scan
from culpable._evidence.detectors.complaints import quoted_forms
from culpable._evidence.facts.mentions import mentions_in
from culpable._model import Check, Json, Run, Verdict
from culpable._model.cause import Provenance
from culpable._model.graph.provenance import answer_of, finder_of, traced_back
from culpable._model.methods import USUAL, traits_of
from culpable._model.verdict import earlier_turns, run_in

_MOST_VALUES = 12
_MOST_SHOWN = 3
_LONGEST_REASON = 600

_Turns: TypeAlias = Callable[[], Sequence[Run | Verdict]]


class _Doubted(NamedTuple):
    """A value that something in a verdict casts doubt on."""

    forms: list[str]
    """The ways to write it."""
    must_be_in_answer: bool = True


def from_earlier_turns(verdict: Verdict) -> tuple[Provenance, ...]:
    """Return where each doubted value came from, if it came in with the thread's history.

    These are pointers, which accuse nobody: a complaint may as well quote a value that is right.
    """
    run = verdict.run
    answer = answer_of(run)
    turns = functools.cache(lambda: earlier_turns(run))  # They are read from disk.
    found: dict[tuple[str | None, int | None], Provenance] = {}
    for value in islice(_doubted(verdict, turns), _MOST_VALUES):
        origin = _origin_of(value, run, answer, turns)
        if origin is None or not origin.from_history:
            continue
        is_the_users_own = origin.earlier_run and not origin.agent
        if not is_the_users_own:
            found.setdefault((origin.earlier_run, origin.step), origin)
    return tuple(found.values())[:_MOST_SHOWN]


def _origin_of(value: _Doubted, run: Run, answer: Json, turns: _Turns) -> Provenance | None:
    """Return the origin of the first form of a value that can be traced."""
    for form in value.forms:
        if value.must_be_in_answer and not finder_of(form)(answer):
            continue
        origin = traced_back(run, form, lambda: map(run_in, turns()))
        if origin is not None:
            return origin
    return None


def _doubted(verdict: Verdict, turns: _Turns) -> Iterator[_Doubted]:
    """Yield the values that broke a contract, and then those that a comment or a reason quotes."""
    if verdict.cause:
        for problem in verdict.cause.problems:
            text = str(problem.got)
            if isinstance(problem.got, str | int | float) and any(map(str.isalnum, text)):
                yield _Doubted([text], must_be_in_answer=False)
    for forms in quoted_forms(Scan(verdict.run, verdict.signals)):
        yield _Doubted(forms)

    reasons = [check.reason for check in verdict.checks if _is_a_finding(check)]
    if verdict.symptom:
        for turn in turns():
            if isinstance(turn, Verdict) and turn.cause:
                reasons.append(turn.cause.reason)
    for reason in reasons:
        for mention in mentions_in(reason[:_LONGEST_REASON]):
            yield _Doubted([mention.text])


def _is_a_finding(check: Check) -> bool:
    return check.status == "fail" and traits_of(check) is not USUAL
