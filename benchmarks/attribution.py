"""How often each way of assigning blame names the agent in which a fault was planted.

    python benchmarks/attribution.py [--rounds N] [--misses] [--only checks|no-checks]
                                     [--pipeline NAME]...

Every pipeline is crossed with every fault that fits it and with every decoy. The agent to spoil is
drawn at random. Each case has a healthy twin: the same order and decoy, without the fault.
The rows with no checks add a second application, whose agents call a scripted model.
"""

import argparse
import itertools
import logging
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import no_checks
from langgraph.types import Command
from planted.faults import FAULTS
from planted.jobs import Order
from planted.kit import DECOYS, Condition, Kit
from planted.pipelines import PIPELINES
from planted.styles import STYLES

from culpable import Monitor, Repair, Run, Step, Verdict, verdict_of
from culpable_adapters.langgraph import watch

RULE, REPLAY = "our rule", "our rule with replay (upper bound)"
METHODS = ("blame the last step", "first failed check", "suspicion alone", RULE, REPLAY)
CONDITIONS: tuple[Condition, ...] = ("all checks", "half removed", "a tenth flipped")
BUILDS = PIPELINES | STYLES
IN_PLAIN_PYTHON = ("plain functions", *STYLES)
_MOST_SUPERSTEPS = 30


class Case(NamedTuple):
    pipeline: str
    fault: str
    site: str
    decoy: str
    order: Order
    seed: str


class Scored(NamedTuple):
    case: Case
    visible: bool
    """A check of the spoilt agent failed, it raised, or a contract was broken."""
    blamed: dict[str, str | None]
    alarms: set[str]
    """The methods that blamed someone in the healthy twin."""


class Played(NamedTuple):
    verdict: Verdict
    monitor: Monitor
    application: Any


def cases(rounds: int, builds: Iterable[str] = BUILDS) -> Iterator[Case]:
    for name in builds:
        BUILDS[name](kit := Kit("", "all checks", "none"))
        for fault, decoy, number in itertools.product(FAULTS, DECOYS, range(rounds)):
            if sites := [site for site in FAULTS[fault].sites if site in kit.specs]:
                dice = random.Random(seed := f"{name} {fault} {decoy} {number}")
                yield Case(name, fault, dice.choice(sites), decoy, Order.draw(dice), seed)


def built(case: Case, condition: Condition, healthy: bool, monitor: Monitor) -> Any:
    kit = Kit(case.seed, condition, case.decoy, None if healthy else case.fault, case.site)
    application = BUILDS[case.pipeline](kit)
    if not hasattr(application, "invoke"):
        return application
    graph = application.with_config(recursion_limit=_MOST_SUPERSTEPS)
    return watch(graph, monitor, output="reply", agents=kit.specs)


def play(case: Case, condition: Condition, healthy: bool, monitor: Monitor | None = None) -> Played:
    monitor = monitor or Monitor(outcome=case.order.is_quoted, replayable=True)
    application, request = built(case, condition, healthy, monitor), {"text": case.order.text}
    try:
        if hasattr(application, "invoke"):
            result = application.invoke(request)
        else:
            result = monitor.run(application, request)
    except Exception as error:
        result = error
    return Played(verdict_of(result), monitor, application)


def quote_trials(rounds: int) -> Iterator[no_checks.Trial]:
    for case in cases(rounds, PIPELINES):

        def played(monitor: Monitor, healthy: bool, case: Case = case) -> tuple[bool, Verdict]:
            verdict = play(case, "no checks", healthy, monitor).verdict
            return case.order.is_quoted(verdict.run), verdict

        yield no_checks.Trial("price quote", *case[:4], played)


def job_of(step: Step) -> str:
    """The name under which faults are planted in it, which for a method is its instance's."""
    return step.owner.partition("(")[2].removesuffix(")") if step.owner else step.agent


def accused_in(verdict: Verdict) -> str | None:
    cause = verdict.cause
    return cause and ("input" if cause.step is None else job_of(verdict.run.steps[cause.step]))


def repairs_from(twin: Run, run: Run) -> list[Repair]:
    """For every step, what the same agent gave on the same turn in the healthy twin."""
    sound: dict[str, list[Step]] = defaultdict(list)
    for step in twin.steps:
        if step.error is None:
            sound[job_of(step)].append(step)
    turns: Counter[str] = Counter()
    repairs = []
    for step in run.steps:
        if turns[job_of(step)] < len(sound[job_of(step)]):
            model = sound[job_of(step)][turns[job_of(step)]]
            routes = model.goto and model.kind == "agent"
            value = Command(update=model.output, goto=model.goto) if routes else model.output
            if model.changed:
                (value,) = model.changed.values()
            repairs.append(Repair.output(step.index, value))
        turns[job_of(step)] += step.error is None
    return repairs


def blame(played: Played, twin: Run) -> dict[str, str | None]:
    verdict = played.verdict
    run, bad = verdict.run, verdict.symptom is not None
    failed = [c.step for c in verdict.checks if c.status == "fail" and c.step is not None]
    failed += [step.index for step in run.steps if step.error and step.error_from is None]
    last = [step for step in run.steps if step.kind != "router"][-1]
    replayed = played.monitor.diagnose(
        run, replay=played.application, repairs=repairs_from(twin, run), budget=300
    )
    names = (
        job_of(last) if bad else None,
        job_of(run.steps[min(failed)]) if failed else None,
        job_of(run.steps[verdict.suspects[0].step]) if bad else None,
        accused_in(verdict),
        accused_in(replayed),
    )
    return dict(zip(METHODS, names, strict=True))


def is_visible(verdict: Verdict, site: str) -> bool:
    own = {step.index for step in verdict.run.steps if job_of(step) == site}
    failed = [check for check in verdict.checks if check.status == "fail"]
    crashed = any("is down" in (verdict.run.steps[index].error or "") for index in own)
    return crashed or any(check.step in own or check.method == "contract" for check in failed)


def score(case: Case, condition: Condition) -> Scored | None:
    """`None` if the fault did no harm."""
    spoilt, twin = play(case, condition, healthy=False), play(case, condition, healthy=True)
    if twin.verdict.symptom:
        raise RuntimeError(f"the healthy twin of {case} went wrong: {twin.verdict}")
    if not spoilt.verdict.symptom:
        return None
    alarms = {method for method, name in blame(twin, twin.verdict.run).items() if name}
    blamed = blame(spoilt, twin.verdict.run)
    return Scored(case, is_visible(spoilt.verdict, case.site), blamed, alarms)


def wrong_blames(scores: Iterable[Scored], method: str) -> int:
    return sum(each.blamed[method] not in (None, each.case.site) for each in scores)


def right_causes(scores: Iterable[Scored], method: str) -> int:
    return sum(each.blamed[method] == each.case.site for each in scores)


def table(results: dict[Condition, list[Scored]]) -> Iterator[str]:
    yield "| checks | method | right cause | wrong blame | false alarms |"
    yield "|---|---|---|---|---|"
    for (condition, scores), method in itertools.product(results.items(), METHODS):
        alarms = sum(method in each.alarms for each in scores)
        counts = right_causes(scores, method), wrong_blames(scores, method), alarms
        cells = " | ".join(f"{count / len(scores):.1%}" for count in counts)
        yield f"| {condition if method == METHODS[0] else ''} | {method} | {cells} |"


def by_pipeline(scores: list[Scored]) -> Iterator[str]:
    yield "| pipeline | faults that a check can see | our rule | with replay (upper bound) |"
    yield "|---|---|---|---|"
    visible = [each for each in scores if each.visible]
    names = dict.fromkeys(each.case.pipeline for each in scores)
    groups = {name: [s for s in visible if s.case.pipeline == name] for name in names}
    for name, group in (groups | {"all": visible}).items():
        rates = (right_causes(group, method) / max(len(group), 1) for method in (RULE, REPLAY))
        yield f"| {name} | {len(group)} | {' | '.join(f'{rate:.1%}' for rate in rates)} |"


def targets(results: dict[Condition, list[Scored]]) -> dict[str, bool]:
    scores, flipped = results["all checks"], results["a tenth flipped"]
    visible = [each for each in scores if each.visible]
    right = right_causes(visible, RULE)
    alarms = sum(bool(each.alarms & {RULE, REPLAY}) for each in scores)
    before, after = wrong_blames(flipped, RULE), wrong_blames(flipped, REPLAY)
    rows = {name: [s for s in visible if s.case.pipeline == name] for name in IN_PLAIN_PYTHON}
    plain = {name: (right_causes(row, RULE), len(row)) for name, row in rows.items() if row}
    return {
        **{
            f"{name}: right for {hits} of {size} visible faults (90% wanted)": (hits >= 0.9 * size)
            for name, (hits, size) in plain.items()
        },
        f"the right cause for {right} of {len(visible)} visible faults (95% wanted)": (
            right >= 0.95 * len(visible)
        ),
        f"{alarms} false alarms in {len(scores)} healthy runs (none wanted)": not alarms,
        f"with flipped answers, replay takes wrong blames from {before} to {after} (half wanted)": (
            after <= before / 2
        ),
    }


def with_checks(options: argparse.Namespace) -> dict[str, bool]:
    builds = options.pipeline or BUILDS
    planted = list(cases(options.rounds, builds))
    results = {
        condition: [scored for case in planted if (scored := score(case, condition))]
        for condition in CONDITIONS
    }
    harmful = len(results["all checks"])
    print(f"{len(builds)} pipelines, {len(FAULTS)} kinds of fault, {len(DECOYS) - 1} decoys.")
    print(f"{harmful} of {len(planted)} planted faults spoilt their run, and are scored.\n")
    print(*table(results), "", *by_pipeline(results["all checks"]), "", sep="\n")
    for condition, scores in results.items() if options.misses else ():
        for each, method in itertools.product(scores, (RULE, REPLAY)):
            if wrong_blames([each], method):
                seen = "visible" if each.visible else "invisible"
                print(condition, *each.case[:4], seen, method, each.blamed[method], sep=" / ")
    return targets(results)


def without_checks(options: argparse.Namespace) -> dict[str, bool]:
    trials = [*no_checks.support_trials(options.rounds), *quote_trials(options.rounds)]
    judged = list(filter(None, map(no_checks.judge, trials)))
    print(
        *no_checks.table(judged),
        "",
        *(no_checks.misses(judged) if options.misses else ()),
        sep="\n",
    )
    return no_checks.targets(judged)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=1, help="draws of each combination")
    parser.add_argument("--misses", action="store_true", help="list the rule's wrong blames")
    parser.add_argument("--only", choices=["checks", "no-checks"], help="one half of the rows")
    parser.add_argument(
        "--pipeline", action="append", choices=BUILDS, help="with checks, only these"
    )
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    logging.disable(logging.WARNING)
    met = {} if options.only == "no-checks" else with_checks(options)
    met |= {} if options.only == "checks" else without_checks(options)
    for target, is_met in met.items():
        print("met:" if is_met else "MISSED:", target)
    return 0 if all(met.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
