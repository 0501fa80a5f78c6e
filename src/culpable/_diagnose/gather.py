"""The evidence that the developer asked for: contracts, checks, rubrics and the outcome."""

import functools
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from culpable._async import Plan
from culpable._contracts.apply import check_accepts, check_returns
from culpable._contracts.readings import on_input, on_output
from culpable._evidence.code_checks import CodeCheck, lent_run, lent_step, run_checks
from culpable._evidence.placeholders import spared
from culpable._evidence.questions import Asked, Questions
from culpable._graph.origin import Traced
from culpable._model import Check, Run, Step, evolve
from culpable._model.methods import traits_of
from culpable._model.run import is_agent, names_of_step
from culpable._spec import Outcome, Overlay, Spec, named, recorded_specs, wildcard_in

Specs: TypeAlias = Sequence[Spec | None]

_HIDDEN = "it did not pass, for a reason that lies in a value that was cut or redacted"
_CUT_SHORT = "it was stopped before it ended"


def code_evidence(
    questions: Questions,
    run: Run,
    specs: Specs,
    outcome: Outcome | None,
    whole: Run | None,
    seconds: float | None,
) -> Plan[list[Check]]:
    """Code sees a live run `whole`, so that a placeholder neither fails nor passes anyone."""
    due = list(_code_checks(questions, run, specs, outcome))
    if not due:
        return _cut_short(run, specs)
    if whole is None:
        checks = yield from run_checks(due, seconds)
        if any(each.status in ("fail", "error") for each in checks):
            checks = yield from spared(due, checks, seconds)
        return checks + _cut_short(run, specs)
    live = list(_code_checks(Questions(whole), whole, specs, outcome))
    checks = yield from run_checks(live, seconds)
    # What a check says may quote a secret, so the reason comes from a second look, without them.
    failed = [at for at, check in enumerate(checks) if check.status in ("fail", "error")]
    second = yield from run_checks([due[at] for at in failed], seconds)
    for at, again in zip(failed, second, strict=True):
        same = again.status == checks[at].status
        checks[at] = again if same else evolve(checks[at], reason=_HIDDEN)
    return checks + _cut_short(run, specs)


def _code_checks(
    questions: Questions, run: Run, specs: Specs, outcome: Outcome | None
) -> Iterator[CodeCheck]:
    for step, spec in zip(run.steps, specs, strict=True):
        if spec and spec.checks and step.ending == "returned" and step.error is None:
            within = questions.within(step)
            for each in spec.checks:
                yield CodeCheck(each, lent_step(step, within), {"step": step.index})
    if callable(outcome) and run.ending == "returned":
        yield CodeCheck(outcome, lent_run(run), {"name": "outcome", "method": "outcome"})


def _cut_short(run: Run, specs: Specs) -> list[Check]:
    skipped = [
        Check(name="checks", status="skipped", step=step.index, reason=_CUT_SHORT)
        for step, spec in zip(run.steps, specs, strict=True)
        if step.ending == "cancelled" and step.output and spec and (spec.checks or spec.rubric)
    ]
    if run.ending == "cancelled":
        skipped.append(Check(name="run", status="skipped", method="recording", reason=_CUT_SHORT))
    return skipped


def judged_evidence(
    questions: Questions, run: Run, specs: Specs, outcome: Outcome | None
) -> list[Asked]:
    asked = (
        [questions.on_outcome(outcome)]
        if isinstance(outcome, str) and run.ending == "returned"
        else []
    )
    needs = {}
    for step, spec in zip(run.steps, specs, strict=True):
        if spec and spec.rubric and step.ending == "returned" and step.error is None:
            asked += questions.on_rubric(step, spec, spec.rubric)
        if spec and spec.needs and step.ending != "paused":
            needs[step.index] = spec.needs
    for producer, consumer in questions.handoffs() if needs else ():
        if consumer.index in needs:
            asked.append(questions.on_handoff(producer, consumer, needs[consumer.index]))
    return asked


def merged(old: Sequence[Check], new: list[Check]) -> list[Check]:
    """A question's new answer replaces its old one. No answer replaces none that was given."""
    if not old or not new:
        return [*old, *new]
    by_question = dict(_keyed(old))
    for key, check in _keyed(new):
        if check.answered or key not in by_question or not by_question[key].answered:
            by_question[key] = check
    return list(by_question.values())


def _keyed(checks: Sequence[Check]) -> Iterator[tuple[Hashable, Check]]:
    seen: Counter[Hashable] = Counter()  # Two lambdas on one step have the same name.
    for check in checks:
        key = check.method, check.name, check.step, check.consumer_step
        seen[key] += 1
        yield (key, seen[key]), check


def reopened(
    run: Run, agents: Mapping[str, Spec], overlay: Overlay | None = None
) -> tuple[Run, Specs]:
    """A finished run made ready for another diagnosis, and its specs.

    A spec in `agents` replaces a step's own, with the checks that came of it. Those in a monitor's
    `overlay`, and `"*"`, only add to what is there.
    """
    live = recorded_specs(run) or [None] * len(run.steps)
    given = [named(agents, *names_of_step(step)) for step in run.steps]
    kept = [check for check in run.checks if _still_holds(check, given)]
    specs, added = [], []
    for step, new, old in zip(run.steps, given, live, strict=True):
        spec = _with_overlays(step, new or old, wildcard_in(agents), None if new else overlay)
        specs.append(spec)
        added.append(spec if new else _gained(spec, old))
    steps = tuple(
        evolve(step, **{key: v for key, v in spec.identity.items() if key != "version"})
        if spec
        else step
        for step, spec in zip(run.steps, added, strict=True)
    )
    checks = merged(kept, list(contract_checks(run, added)))
    return evolve(run, steps=steps, checks=tuple(checks)), specs


def spec_for(step: Step, agents: Mapping[str, Spec]) -> Spec | None:
    """The spec that `agents` has for a step: by its name, by an alias, or through `"*"`."""
    return _with_overlays(step, named(agents, *names_of_step(step)), wildcard_in(agents))


def _with_overlays(step: Step, spec: Spec | None, *overlays: Overlay | None) -> Spec | None:
    for overlay in filter(None, overlays):
        base = spec or Spec(name=step.agent, aliases=step.aliases, expected=step.expected)
        made = overlay.over(base, is_agent(step), step.owner)
        spec = spec if made is base else made
    return spec


def _gained(spec: Spec | None, old: Spec | None) -> Spec | None:
    """`spec` without the contracts that the live run was held to, on values that were whole."""
    if spec is None or old is None:
        return spec
    same = [name for name in ("accepts", "returns") if getattr(spec, name) is getattr(old, name)]
    return replace(spec, **dict.fromkeys(same))  # type: ignore[arg-type]


def contract_checks(run: Run, specs: Specs) -> Iterator[Check]:
    """Contracts held against a saved run."""
    traced: Traced = {}
    # `returns` speaks of the final output, which an agent that hands off has left to another.
    handed_off = {step.parent for step in run.steps if _is_a_handoff(step, run)}
    for step, spec in zip(run.steps, specs, strict=True):
        if spec and spec.accepts:
            accepts = functools.partial(
                check_accepts, spec.accepts, steps=run.steps, run_input=run.input, traced=traced
            )
            yield from on_input(spec.accepts, step, accepts)
        returned = step.ending == "returned" or _refused_on_return(step)
        if spec and spec.returns and returned and step.index not in handed_off:
            yield from on_output(spec.returns, step, functools.partial(check_returns, spec.returns))


def _is_a_handoff(step: Step, run: Run) -> bool:
    """A call by which an agent passes the run on. A graph's router gives a choice instead."""
    if step.kind != "router" or step.parent is None or not step.goto:
        return False
    return step.goto == run.steps[step.parent].goto and step.output == step.input


def _refused_on_return(step: Step) -> bool:
    return step.ending == "refused" and step.output is not None


def _still_holds(check: Check, given: Specs) -> bool:
    traits = traits_of(check)
    if traits.rediagnosis == "drop":
        return False
    if traits.rediagnosis == "keep if answered":
        return check.answered
    owner = check.step if check.consumer_step is None else check.consumer_step
    spec = None if owner is None else given[owner]
    if spec is None or traits.option is None:
        return True
    return traits.rediagnosis == "keep without a judge" and bool(getattr(spec, traits.option))
