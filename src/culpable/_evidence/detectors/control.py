"""Detectors of a run whose control went astray."""

import re
from collections.abc import Iterator

from culpable._evidence.detectors.scan import Finding, Scan
from culpable._evidence.words import handoff_target, is_handoff_tool
from culpable._graph.origin import origin_of
from culpable._graph.traverse import leading_to
from culpable._model import Step
from culpable._model.run import is_traced, read_by
from culpable._text import quoted
from culpable._values.messages import histories_in, is_result
from culpable._values.paths import path_of, places_in

_STOPPED_BY_A_LIMIT = re.compile(
    r"Model call limits? exceeded|(?:'[^']+' tool|Tool) call limit reached"
    r"|Sorry, need more steps to process|Agent stopped due to (?:iteration|max|time)"
)
_MOST_JOINS = 20


def call_limits(scan: Scan) -> Iterator[Finding]:
    """A framework's notice of a limit in the place of an answer, laid on who used up the calls."""
    run = scan.run
    for step in run.steps:
        if step.kind != "agent" or step.output is None:
            continue
        last = [history[-1] for _, history in histories_in(step.output)] or [step.output]
        said = last[0].get("content", last[0].get("output")) if type(last[0]) is dict else last[0]
        if isinstance(said, str) and _STOPPED_BY_A_LIMIT.match(said) and not is_result(last[0]):
            spent = [each.speaker for each in scan.replies if each.step.index < step.index + 2]
            reason = f"a limit on calls ended its work before it had answered: {quoted(said)}"
            yield Finding((spent[-1] if spent else step).index, reason)
            return


def dropped_handoffs(scan: Scan) -> Iterator[Finding]:
    """A reply that asked for several handoffs, of which some never took place."""
    for reply in scan.replies:
        asked = list(dict.fromkeys(c["name"] for c in reply.calls if is_handoff_tool(c["name"])))
        if len(asked) < 2:
            continue
        later = scan.run.steps[reply.step.index + 1 :]
        started = {re.sub(r"\W", "_", step.agent).lower() for step in later if step.kind == "agent"}
        missed = [name for name in asked if handoff_target(name) not in started]
        if 0 < len(missed) < len(asked):
            reason = f"asked for {len(asked)} handoffs at once, and {quoted(missed[0])} was dropped"
            yield Finding(reply.speaker.index, reason)


def early_joins(scan: Scan) -> Iterator[Finding]:
    """A node where two branches meet ran for the shorter one, and again for the longer."""
    run = scan.run
    again = [
        calls[:2] for calls in scan.by_agent.values() if len(calls) > 1 and is_traced(calls[0])
    ]
    for first, second in again[:_MOST_JOINS]:
        if first.parent != second.parent or not first.after or not second.after:
            continue
        came_from = [{run.steps[index].agent for index in each.after} for each in (first, second)]
        if not came_from[0].isdisjoint(came_from[1]) or first.agent in came_from[1]:
            continue
        order = [(before, s.index) for s in run.steps[: second.index + 1] for before in s.after]
        # In a loop the first call leads to the second. With a `Send` each has work of its own.
        is_sent = any(run.steps[index].goto for index in (*first.after, *second.after))
        if is_sent or first.index in leading_to([second.index], order):
            continue
        if not _is_replaced(first, second):
            late = quoted(min(came_from[1]))
            reason = f"ran before {late} had finished, and then again, with both results kept"
            yield Finding(first.index, reason, related=(first.index, second.index))


def _is_replaced(first: Step, second: Step) -> bool:
    return not (first.appends or first.effects) and set(first.writes or ()) <= set(
        second.writes or ()
    )


def misled_routers(scan: Scan) -> Iterator[Finding]:
    """A route to nowhere whose name the router only took from what another step wrote."""
    run = scan.run
    for check in run.checks:
        if check.category != "goto_nowhere" or check.method != "lost" or check.step is None:
            continue
        router = run.steps[check.step]
        names = {*router.goto, router.output} if isinstance(router.output, str) else {*router.goto}
        for location, _, value in places_in(read_by(router)):
            if location and isinstance(value, str) and value in names:
                writer = origin_of(run.steps, run.input, router, location, missing=False)
                if writer.step is not None and writer.observed:
                    reason = f"{path_of(location)} is {quoted(value)}, which leads nowhere"
                    yield Finding(writer.step, reason, consumer=router.index)
                break
