"""Counts many verdicts into a scorecard, finds drift between two, and learns a baseline from one.

`batch` counts verdicts into a `Tally`, which is made of the counters in `counts` and `shapes`.
`figures` reads a tally, `encoding` saves it, and `drift` and `associations` use `comparison`.
"""

import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from culpable._attribution.diagnosis import DiagnosisInput, diagnose
from culpable._attribution.diagnosis.specs import reopened
from culpable._attribution.diagnosis.weights import Weights
from culpable._contracts.spec import Spec, specs_of
from culpable._io.formats import read_verdicts
from culpable._io.formats.problems import OnProblem
from culpable._io.formats.sources import Source
from culpable._model import Run, Verdict
from culpable._model.errors import InputError
from culpable._model.verdict import run_in
from culpable._runtime.logs import log_fault
from culpable._runtime.plans import run_sync
from culpable._scores.baseline import Baseline
from culpable._scores.baseline.sample import Sampler
from culpable._scores.batch import tally_of
from culpable._scores.scorecard import Scorecard, saved_in, scorecard_of

__all__ = [
    "Scorecard",
    "baseline_from",
    "found_in",
    "learn_baseline",
    "score",
    "score_verdicts",
    "verdict_on",
    "verdicts_of",
]


def score(*sources: object, agents: object = None) -> Scorecard:
    """Score many runs in one pass, in bounded memory. No judge is asked.

    Args:
        *sources: Files, folders and URLs, as for `culpable.read`; runs, verdicts and results; or
            iterables of these. A run without a verdict is diagnosed by code alone.
        agents: Specs, as for `Monitor.diagnose`. Every run is then diagnosed anew under them.

    Returns:
        The scorecard. A stored run counts once, with its latest verdict.

    Raises:
        TypeError: If a source is none of these.
        ValueError: If a file is missing or cannot be read.

    Example:
        card = score("runs/")
        print(card)
        print(card.causes[0].place, card.causes[0].count)
    """
    specs = None if agents is None else specs_of(agents)
    return score_verdicts(verdicts_of(found_in(sources), specs), with_habits=True)


def score_verdicts(verdicts: Iterable[Verdict], *, with_habits: bool) -> Scorecard:
    """Return the scorecard of some verdicts.

    Args:
        verdicts: The verdicts, which are read once.
        with_habits: Whether to count the habits of a sample of the good runs. Only a baseline
            reads them, and in a few hundred long chats they take most of the time.
    """
    sampler = Sampler()
    if with_habits:
        verdicts = sampler.sampling(verdicts)
    tally = tally_of(verdicts)
    return scorecard_of(tally, sampler.finished())


def learn_baseline(card: Scorecard) -> Baseline:
    """Return the baseline that a scorecard's good runs support."""
    return Baseline(card._tally, card._sample)


def baseline_from(source: object) -> Baseline:
    """Return the baseline that `Monitor(baseline=source)` means."""
    if isinstance(source, Baseline):
        return source
    try:
        baseline = learn_baseline(_scorecard_of(source))
    except InputError as error:
        raise InputError(f"baseline: {error}") from None
    except TypeError as error:
        raise TypeError(f"baseline takes a Scorecard, or what score takes, and {error}") from None
    if baseline.shortage:
        log_fault(None, f"baseline: {baseline.shortage}")
    return baseline


def _scorecard_of(source: object) -> Scorecard:
    """Return one scorecard for what `score` takes, scorecards, saved ones, or a list of these."""
    cards, runs = [], []
    parts = source if isinstance(source, list | tuple) else [source]
    for part in parts:
        card = part
        if isinstance(part, Mapping) and not hasattr(part, "verdict"):
            card = Scorecard.from_dict(part)
        elif isinstance(part, str | os.PathLike):
            card = saved_in(Source(os.fspath(part)))
        if isinstance(card, Scorecard):
            cards.append(card)
        else:
            runs.append(part)
    return sum(cards, score(runs))


def verdict_on(found: Run | Verdict, specs: Mapping[str, Spec] | None = None) -> Verdict:
    """Return a run's stored verdict, or one by code alone if it has none or under `specs`."""
    if isinstance(found, Verdict) and specs is None:
        return found
    run, given = reopened(run_in(found), specs or {})
    if run.ending == "paused":
        return Verdict(status="paused", run=run, checks=run.checks)
    return run_sync(diagnose(DiagnosisInput(run, given, _default_weights(), signals=run.signals)))


@functools.cache
def _default_weights() -> Weights:
    return Weights()  # It imports the detectors, which stored verdicts do not need.


def verdicts_of(
    found: Iterable[Run | Verdict], specs: Mapping[str, Spec] | None = None
) -> Iterator[Verdict]:
    """Yield the verdict on each run, as `verdict_on` gives it."""
    return (verdict_on(each, specs) for each in found)


def found_in(
    sources: Iterable[object], on_problem: OnProblem | None = None
) -> Iterator[Run | Verdict]:
    """Yield the runs in anything that `score` takes, each as its verdict if it has one."""
    paths: list[Any] = []  # Read together: a run may be revised, or go on, in another file.
    yield from _flattened(sources, paths)
    if paths:
        yield from read_verdicts(*paths, on_problem=on_problem)


def _flattened(sources: Iterable[object], paths: list[Any]) -> Iterator[Run | Verdict]:
    """Yield the runs and verdicts in nested sources, and append the paths to `paths`."""
    for source in sources:
        verdict = getattr(source, "verdict", None)
        if isinstance(source, Verdict | Run):
            yield source
        elif isinstance(source, str | os.PathLike):
            paths.append(source)
        elif isinstance(verdict, Verdict):
            yield verdict
        elif isinstance(source, Iterable) and not isinstance(source, Mapping | bytes):
            yield from _flattened(source, paths)
        else:
            raise TypeError(
                f"Expected paths, runs, verdicts and results, not {type(source).__name__}"
            )
