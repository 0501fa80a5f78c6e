"""The evidence that the developer asked for: contracts, checks, rubrics and the outcome."""

import functools
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from culpable._contracts.apply import check_accepts, check_returns
from culpable._contracts.readings import on_input, on_output
from culpable._contracts.spec import Outcome, Overlay, Spec, named, recorded_specs, wildcard_in
from culpable._evidence.code_checks import CodeCheck, lent_run, lent_step, run_checks
from culpable._evidence.placeholders import spared
from culpable._model import Check, Run, Step, evolve
from culpable._model.graph.origin import Traced
from culpable._model.methods import traits_of
from culpable._model.run import has_returned, is_agent, names_of_step
from culpable._runtime.plans import Plan

if TYPE_CHECKING:
    from culpable._evidence.questions import Asked, Questions

Specs: TypeAlias = Sequence[Spec | None]

_HIDDEN = "it did not pass, for a reason that lies in a value that was cut or redacted"
_CUT_SHORT = "it was stopped before it ended"


def asks_for_evidence(specs: Specs) -> bool:
    """Return whether any step has a check, a rubric or `needs`."""
    return any(spec.checks or spec.rubric or spec.needs for spec in filter(None, specs))


def code_evidence(
    questions: "Questions",
    run: Run,
    specs: Specs,
    outcome: Outcome | None,
    whole: Run | None,
    seconds: float | None,
) -> Plan[list[Check]]:
    """Return the results of the developer's checks, and of an outcome that is a function.

    Args:
        questions: Knows which steps lie within each step of `run`.
        run: The run as it is recorded.
        specs: Each step's spec.
        outcome: The monitor's outcome check, if any.
        whole: A live run with nothing cut or redacted. Code sees this one if there is one, so that
            a placeholder neither fails nor passes anyone.
        seconds: How long async checks may take.
    """
    stopped = _cut_short(run, specs)
    due = list(_code_checks(questions, run, specs, outcome))
    if not due:
        return stopped
    if whole is None:
        checks = yield from run_checks(due, seconds)
        if any(each.status in ("fail", "error") for each in checks):
            checks = yield from spared(due, checks, seconds)
        return checks + stopped

    from culpable._evidence.questions import Questions

    live = list(_code_checks(Questions(whole), whole, specs, outcome))
    checks = yield from run_checks(live, seconds)
    # What a check says may quote a secret, so the reason comes from a second look, without them.
    failed = [place for place, check in enumerate(checks) if check.status in ("fail", "error")]
    second_looks = yield from run_checks([due[place] for place in failed], seconds)
    for place, again in zip(failed, second_looks, strict=True):
        if again.status == checks[place].status:
            checks[place] = again
        else:
            checks[place] = evolve(checks[place], reason=_HIDDEN)
    return checks + stopped


def _code_checks(
    questions: "Questions", run: Run, specs: Specs, outcome: Outcome | None
) -> Iterator[CodeCheck]:
    for step, spec in zip(run.steps, specs, strict=True):
        if spec and spec.checks and has_returned(step):
            within = questions.within(step)
            for each in spec.checks:
                yield CodeCheck(each, lent_step(step, within), {"step": step.index})
    if callable(outcome) and run.ending == "returned":
        yield CodeCheck(outcome, lent_run(run), {"name": "outcome", "method": "outcome"})


def _cut_short(run: Run, specs: Specs) -> list[Check]:
    """Return a skipped check for a cancelled run, and for each step's unchecked partial output."""
    skipped = []
    for step, spec in zip(run.steps, specs, strict=True):
        if step.ending == "cancelled" and step.output and spec and (spec.checks or spec.rubric):
            check = Check(name="checks", status="skipped", step=step.index, reason=_CUT_SHORT)
            skipped.append(check)
    if run.ending == "cancelled":
        skipped.append(Check(name="run", status="skipped", method="recording", reason=_CUT_SHORT))
    return skipped


def judged_evidence(
    questions: "Questions", run: Run, specs: Specs, outcome: Outcome | None
) -> list["Asked"]:
    """Return the questions for the judge: on an outcome in words, on rubrics and on `needs`."""
    asked = []
    if isinstance(outcome, str) and run.ending == "returned":
        asked.append(questions.on_outcome(outcome))
    needs = {}
    for step, spec in zip(run.steps, specs, strict=True):
        if spec and spec.rubric and has_returned(step):
            asked += questions.on_rubric(step, spec, spec.rubric)
        if spec and spec.needs and step.ending != "paused":
            needs[step.index] = spec.needs
    if needs:
        for producer, consumer in questions.handoffs():
            if consumer.index in needs:
                asked.append(questions.on_handoff(producer, consumer, needs[consumer.index]))
    return asked


def merged(old: Sequence[Check], new: list[Check]) -> list[Check]:
    """Return both lists as one. A new check replaces an old one, unless only that has an answer."""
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
    run: Run, agents: Mapping[str, Spec], overlay: Overlay | None = None, own_specs: Specs = ()
) -> tuple[Run, Specs]:
    """Return a finished run made ready for another diagnosis, and its steps' specs.

    A spec in `agents` replaces a step's own, with the checks that came of it. Those in a monitor's
    `overlay`, and `"*"`, only add to what is there. The steps' own specs are `own_specs`, or else
    those that the run was recorded with.
    """
    live = own_specs or recorded_specs(run) or [None] * len(run.steps)
    given = [named(agents, *names_of_step(step)) for step in run.steps]
    kept = [check for check in run.checks if _still_holds(check, given)]
    wildcard = wildcard_in(agents)
    specs: list[Spec | None] = []
    unapplied: list[Spec | None] = []  # What each step has not yet been held to.
    for step, new, old in zip(run.steps, given, live, strict=True):
        if new:
            spec = _with_overlays(step, new, wildcard)
            unapplied.append(spec)
        else:
            spec = _with_overlays(step, old, wildcard, overlay)
            unapplied.append(_gained(spec, old))
        specs.append(spec)
    steps = tuple(map(_as_declared, run.steps, unapplied))
    checks = merged(kept, list(contract_checks(run, unapplied)))
    return evolve(run, steps=steps, checks=tuple(checks)), specs


def _as_declared(step: Step, spec: Spec | None) -> Step:
    """Return a step with what a spec says of it, such as its role. Its name and version stay."""
    if spec is None:
        return step
    kept = ("agent", "version")
    declared = {key: value for key, value in spec.identity.items() if key not in kept}
    return evolve(step, **declared)


def spec_for(step: Step, agents: Mapping[str, Spec]) -> Spec | None:
    """Return the spec that `agents` has for a step: by its name, an alias, or through `"*"`."""
    return _with_overlays(step, named(agents, *names_of_step(step)), wildcard_in(agents))


def _with_overlays(step: Step, spec: Spec | None, *overlays: Overlay | None) -> Spec | None:
    for overlay in filter(None, overlays):
        base = spec or Spec(name=step.agent, aliases=step.aliases, expected=step.expected)
        made = overlay.over(base, is_agent(step), step.owner)
        if made is not base:
            spec = made
    return spec


def _gained(spec: Spec | None, old: Spec | None) -> Spec | None:
    """Return `spec` without the contracts that the live run was held to, on whole values."""
    if spec is None or old is None:
        return spec
    same = [name for name in ("accepts", "returns") if getattr(spec, name) is getattr(old, name)]
    return replace(spec, **dict.fromkeys(same))  # type: ignore[arg-type]


def contract_checks(run: Run, specs: Specs) -> Iterator[Check]:
    """Yield the results of holding a saved run's steps to their contracts."""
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
    """Return whether an agent passed the run on by this call. A graph's router only chooses."""
    if step.kind != "router" or step.parent is None or not step.goto:
        return False
    return step.goto == run.steps[step.parent].goto and step.output == step.input


def _refused_on_return(step: Step) -> bool:
    return step.ending == "refused" and step.output is not None


def _still_holds(check: Check, given: Specs) -> bool:
    """Return whether a second diagnosis keeps a check, where `given` has the new specs."""
    traits = traits_of(check)
    if traits.rediagnosis == "drop":
        return False
    if traits.rediagnosis == "keep if answered":
        return check.answered
    owner = check.step if check.consumer_step is None else check.consumer_step
    if owner is None:
        return True
    spec = given[owner]
    if spec is None or traits.option is None:
        return True
    return traits.rediagnosis == "keep without a judge" and bool(getattr(spec, traits.option))
