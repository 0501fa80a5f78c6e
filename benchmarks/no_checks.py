"""The rows of `attribution.py` for applications with no check of any kind, not even an outcome.

A fault is scored if it changed what the application did. Its run is diagnosed alone, and again
after a thumbs-down. A cause is right if it is the spoilt step, or a step inside that one.
"""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from support_desk.builds import BUILDS, CODE_FAULTS
from support_desk.model import MODEL_FAULTS
from support_desk.shop import DECOYS, TOOL_FAULTS, Shop

from culpable import Monitor, Signal, Verdict

ALONE, DISLIKED = "alone", "after a thumbs-down"


class Trial(NamedTuple):
    application: str
    build: str
    fault: str
    site: str
    decoy: str
    play: Callable[[Monitor, bool], tuple[Any, Verdict]]
    """Runs it, healthy or not, and gives all that the application did, with the verdict."""


class Judged(NamedTuple):
    trial: Trial
    spoilt: dict[str, Verdict]
    twin: dict[str, Verdict]


def support_trials(rounds: int) -> Iterator[Trial]:
    sites = {name: where for name, (_, where) in MODEL_FAULTS.items()}
    sites |= {name: (where,) for name, where in (TOOL_FAULTS | CODE_FAULTS).items()}
    for build, fault, decoy, number in itertools.product(BUILDS, sites, DECOYS, range(rounds)):
        seed = f"{build} {fault} {decoy} {number}"
        site = random.Random(seed).choice(sites[fault])

        def play(
            monitor: Monitor,
            healthy: bool,
            case: tuple[str, ...] = (build, seed, decoy, fault, site),
        ) -> Any:
            shop = Shop(*case[1:3]) if healthy else Shop(*case[1:])
            reply, verdict = BUILDS[case[0]](shop, monitor)
            return (reply, shop.refunds), verdict

        yield Trial("support desk", build, fault, site, decoy, play)


def judge(trial: Trial) -> Judged | None:
    """`None` if the fault did no harm."""
    monitor = Monitor()
    (done, spoilt), (wanted, twin) = trial.play(monitor, False), trial.play(monitor, True)
    if done == wanted:
        return None

    def both(verdict: Verdict) -> dict[str, Verdict]:
        disliked = monitor.diagnose(verdict.run, signals=[Signal(kind="rating", value=0)])
        return {ALONE: verdict, DISLIKED: disliked}

    return Judged(trial, both(spoilt), both(twin))


def is_right(verdict: Verdict, site: str) -> bool:
    index = verdict.cause.step if verdict.cause else None
    while index is not None and verdict.run.steps[index].agent != site:
        index = verdict.run.steps[index].parent
    return index is not None


def rates(group: list[Judged], when: str) -> tuple[float, float, float]:
    """The shares of right causes, of wrong ones, and of healthy twins with any."""
    right = sum(is_right(each.spoilt[when], each.trial.site) for each in group)
    named = sum(each.spoilt[when].cause is not None for each in group)
    alarms = sum(each.twin[when].cause is not None for each in group)
    return right / len(group), (named - right) / len(group), alarms / len(group)


def groups_of(judged: list[Judged]) -> dict[str, list[Judged]]:
    names = dict.fromkeys(each.trial.application for each in judged)
    groups = {name: [j for j in judged if j.trial.application == name] for name in names}
    return groups | {"both": judged}


def table(judged: list[Judged]) -> Iterator[str]:
    yield "| no checks | faults | verdict | right cause | wrong blame | healthy twins accused |"
    yield "|---|---|---|---|---|---|"
    for (name, group), when in itertools.product(groups_of(judged).items(), (ALONE, DISLIKED)):
        start = f"{name} | {len(group)}" if when == ALONE else " | "
        yield f"| {start} | {when} | {' | '.join(f'{rate:.1%}' for rate in rates(group, when))} |"


def misses(judged: Iterable[Judged]) -> Iterator[str]:
    for trial, spoilt, twin in judged:
        if twin[ALONE].cause:
            yield f"false alarm / {' / '.join(trial[1:5])} / {twin[ALONE].cause}"
        if not is_right(spoilt[DISLIKED], trial.site):
            yield f"{' / '.join(trial[1:5])} / {spoilt[DISLIKED].cause or 'no cause'}"


def targets(judged: list[Judged]) -> dict[str, bool]:
    met = {}
    for name, group in groups_of(judged).items():
        right, wrong, _ = rates(group, DISLIKED)
        said = f"{right:.1%} right (65% wanted) and {wrong:.1%} wrong (5% allowed)"
        met[f"{name}, with no checks, {DISLIKED}: {said}"] = right >= 0.65 and wrong <= 0.05
    alarms = sum(each.twin[ALONE].cause is not None for each in judged)
    return met | {f"{alarms} false alarms in {len(judged)} healthy runs with no checks": not alarms}
