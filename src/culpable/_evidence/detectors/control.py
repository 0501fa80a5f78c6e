"""Detectors of a run whose control went astray."""

import re
from collections.abc import Iterator

from culpable._evidence import words
from culpable._evidence.detectors.scan import Finding, Scan
from culpable._model import Json, Run, Step
from culpable._model.graph.origin import origin_of
from culpable._model.graph.traverse import leading_to
from culpable._model.run import is_traced, read_by
from culpable._model.text import quoted
from culpable._model.values.messages import histories_in, is_result
from culpable._model.values.paths import path_of, places_in

_MOST_JOINS = 20


def call_limits(scan: Scan) -> Iterator[Finding]:
    """Find the agent that used up the calls, where a notice of a limit replaced the answer."""
    for step in scan.run.steps:
        if step.kind != "agent" or step.output is None:
            continue
        notice = _last_words(step.output)
        if not isinstance(notice, str) or not words.LIMIT_NOTICE.match(notice):
            continue
        speakers = [reply.speaker for reply in scan.replies if reply.index <= step.index + 1]
        spender = speakers[-1] if speakers else step
        reason = f"a limit on calls ended its work before it had answered: {quoted(notice)}"
        yield Finding(spender.index, reason)
        return


def _last_words(output: Json) -> Json:
    """The content of an output's last message, unless that is a tool's, or else the output."""
    for _, history in histories_in(output):
        output = history[-1]
        break
    if not isinstance(output, dict):
        return output
    if is_result(output):
        return None
    return output.get("content", output.get("output"))


def dropped_handoffs(scan: Scan) -> Iterator[Finding]:
    """Find a reply that asked for several handoffs, of which some never took place."""
    for reply in scan.replies:
        names = (call["name"] for call in reply.calls)
        asked = list(dict.fromkeys(filter(words.is_handoff_tool, names)))
        if len(asked) < 2:
            continue
        started = {
            re.sub(r"\W", "_", name).lower()
            for name, steps in scan.by_agent.items()
            if steps[-1].kind == "agent" and steps[-1].index > reply.index
        }
        missed = [name for name in asked if words.handoff_target(name) not in started]
        if 0 < len(missed) < len(asked):
            reason = f"asked for {len(asked)} handoffs at once, and {quoted(missed[0])} was dropped"
            yield reply.finding(reason)


def early_joins(scan: Scan) -> Iterator[Finding]:
    """Find a node where two branches meet that ran for the shorter, and again for the longer."""
    run = scan.run
    repeated = [calls for calls in scan.by_agent.values() if len(calls) > 1 and is_traced(calls[0])]
    for calls in repeated[:_MOST_JOINS]:
        first, second = calls[:2]
        if _are_from_two_branches(run, first, second) and not _is_replaced(first, second):
            late = quoted(min(_names_before(run, second)))
            reason = f"ran before {late} had finished, and then again, with both results kept"
            yield Finding(first.index, reason, related=(first.index, second.index))


def _names_before(run: Run, step: Step) -> set[str]:
    return {run.steps[index].agent for index in step.after}


def _are_from_two_branches(run: Run, first: Step, second: Step) -> bool:
    if first.parent != second.parent or not first.after or not second.after:
        return False
    if not _names_before(run, second).isdisjoint({first.agent, *_names_before(run, first)}):
        return False
    if any(run.steps[index].goto for index in (*first.after, *second.after)):
        return False  # With a `Send`, each call has work of its own.
    steps = run.steps[: second.index + 1]
    order = [(before, step.index) for step in steps for before in step.after]
    is_a_loop = first.index in leading_to([second.index], order)
    return not is_a_loop


def _is_replaced(first: Step, second: Step) -> bool:
    """Whether the second call wrote over all that the first had done."""
    if first.appends or first.effects:
        return False
    return set(first.writes or ()) <= set(second.writes or ())


def misled_routers(scan: Scan) -> Iterator[Finding]:
    """Find the step that wrote the name of a route to nowhere, which a router only passed on."""
    run = scan.run
    for check in run.checks:
        if check.category != "goto_nowhere" or check.method != "lost" or check.step is None:
            continue
        router = run.steps[check.step]
        names = set(router.goto)
        if isinstance(router.output, str):
            names.add(router.output)
        for location, _, value in places_in(read_by(router)):
            if location and isinstance(value, str) and value in names:
                writer = origin_of(run.steps, run.input, router, location, missing=False)
                if writer.step is not None and writer.observed:
                    reason = f"{path_of(location)} is {quoted(value)}, which leads nowhere"
                    yield Finding(writer.step, reason, consumer=router.index)
                break
