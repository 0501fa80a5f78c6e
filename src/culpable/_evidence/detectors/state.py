"""Detectors of a graph's state that lost, doubled or never got what it should hold."""

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from culpable._evidence.detectors.scan import Finding, Scan
from culpable._evidence.detectors.wording import stems_of
from culpable._model import Json, Step
from culpable._model.run import is_agent, is_traced
from culpable._text import counted, quoted
from culpable._values.blank import is_blank
from culpable._values.messages import (
    content_of,
    histories_in,
    is_message,
    role_of,
    text_of,
    without_metadata,
)

_RESULT_KEY = re.compile(r"answer|result|response|reply|output|final|report", re.IGNORECASE)
_TASK_KEPT = 0.3


class _Node(NamedTuple):
    """A node that returned an update."""

    step: Step
    state: Json
    """The state that followed it, if that is known."""
    successors: dict[int, list[Step]]

    def next_reader(self, key: str) -> Step | None:
        seen, waiting = {self.step.index}, deque([self.step])
        while waiting:
            for step in self.successors.get(waiting.popleft().index, ()):
                if step.kind == "agent" and (step.reads is None or key in step.reads):
                    return step
                if step.index not in seen:
                    seen.add(step.index)
                    waiting.append(step)
        return None


def _nodes(scan: Scan) -> Iterator[_Node]:
    """A step may run several graphs at once, so its children are followed by `after`."""
    run = scan.run
    for parent, steps in scan.children.items():
        nodes = [step for step in steps if step.kind == "agent" and isinstance(step.input, dict)]
        if not any(map(is_traced, nodes)):
            continue
        successors: dict[int, list[Step]] = {}
        for step in steps:
            for before in step.after:
                successors.setdefault(before, []).append(step)
        starts = [step for step in nodes if not step.after]
        is_one_graph = all(step.input == nodes[0].input for step in starts[1:])
        outer = run if parent is None else run.steps[parent]
        final = outer.output if is_one_graph else None
        for step in nodes:
            if step.ending == "returned" and isinstance(step.output, dict):
                later = _next_node(step, successors)
                yield _Node(step, later.input if later else final, successors)


def _next_node(step: Step, successors: dict[int, list[Step]]) -> Step | None:
    for later in successors.get(step.index, ()):
        if found := later if later.kind == "agent" else _next_node(later, successors):
            return found
    return None


def lost_histories(scan: Scan) -> Iterator[Finding]:
    """A node after which a history, that a later step went on with, no longer holds the request."""
    for node in _nodes(scan):
        step, state = node.step, node.state
        for key, before in histories_in(step.input):
            after = state.get(key) if isinstance(state, dict) else None
            if key not in step.output or not isinstance(after, list) or after[:1] == before[:1]:
                continue
            requests = [m for m in before if is_message(m) and role_of(m) == "user"]
            task = text_of(content_of(requests[-1])) if requests else ""
            reader = node.next_reader(key)
            if task and reader and not _tells_of(task, reader.input):
                left = counted(len(after), "message")
                reason = f"left {left} in {quoted(key)}, without the request {quoted(task, 80)}"
                yield Finding(step.index, reason)


def _tells_of(task: str, state: Json) -> bool:
    text = text_of(state)
    topics = stems_of(task, 4) | set(re.findall(r"\d+", task))
    kept = topics & (stems_of(text, 4) | set(re.findall(r"\d+", text)))
    return task in text or len(kept) >= _TASK_KEPT * len(topics)


def doubled_lists(scan: Scan) -> Iterator[Finding]:
    """A node handed back the list that it was given, and a reducer added that to itself."""
    for node in _nodes(scan):
        step, state = node.step, node.state
        for key in step.appends or step.output:
            had, gave = step.input.get(key), step.output.get(key)
            now = state.get(key) if isinstance(state, dict) else None
            if not (isinstance(had, list) and isinstance(gave, list) and isinstance(now, list)):
                continue
            if not had or len(gave) < len(had) or len(now) < len(had) + len(gave):
                continue
            # A lone item, or the same item again and again, may well have been added afresh.
            is_telling = len(gave) > len(had) or had[0] != had[-1] or is_message(had[0])
            is_doubled = is_telling and without_metadata(gave[: len(had)]) == without_metadata(had)
            if is_doubled and _is_used(scan, node, key):
                items = counted(len(had), "item")
                reason = f"handed back the {items} in {quoted(key)}, which its reducer added again"
                yield Finding(step.index, reason)


def _is_used(scan: Scan, node: _Node, key: str) -> bool:
    """Whether a later node reads the key, or it may be what the graph is run for."""
    if node.next_reader(key) or key == "messages" or key in (scan.run.output_keys or ()):
        return True
    return _next_node(node.step, node.successors) is None


def stale_results(scan: Scan) -> Iterator[Finding]:
    """A result that the thread's last turn left in the state, and that this run kept."""
    run = scan.run
    outer = scan.children.get(None, [])
    if run.thread is None or run.ending != "returned" or not outer:
        return
    found, given = outer[0].input, run.input
    if not (isinstance(found, dict) and isinstance(given, dict) and isinstance(run.output, dict)):
        return
    unwritten = [key for key in found if key not in given and not _writers(outer, key)]
    keys = run.output_keys or list(filter(_RESULT_KEY.search, run.output))
    if any(key in run.output and key not in unwritten and key not in given for key in keys):
        return
    for key in keys:
        if key in unwritten and found[key] and found[key] == run.output.get(key):
            readers = [step for step in outer if step.goto and key in (step.reads or ())]
            if readers or run.output_keys:
                reason = (
                    f"ended the run on the {quoted(key)} of an earlier turn: {quoted(found[key])}"
                )
                yield Finding((readers or outer)[-1].index, reason)
                return


def _writers(steps: list[Step], key: str) -> list[Step]:
    nodes = (step for step in steps if step.kind == "agent" and isinstance(step.output, dict))
    return [step for step in nodes if key in step.output]


def unwritten_outputs(scan: Scan) -> Iterator[Finding]:
    """A graph that ended with none of its output written, laid on whoever ended it."""
    run = scan.run
    outer = scan.children.get(None, [])
    if run.ending != "returned" or not run.output_keys or not isinstance(run.output, dict):
        return
    if not outer or any(run.output.get(key) or _writers(outer, key) for key in run.output_keys):
        return
    last = next((step for step in reversed(outer) if step.kind == "agent"), outer[-1])
    if any(role_of(history[-1]) == "assistant" for _, history in histories_in(last.output)):
        return  # It spoke to the user instead, as when it asks what was meant.
    silent = [step for step in outer if is_agent(step) and not step.output and not step.goto]
    step = outer[-1] if outer[-1].goto or not silent else silent[-1]
    yield Finding(
        step.index, f"the run ended, and no step had written {quoted(run.output_keys[0])}"
    )


def blank_outputs(scan: Scan) -> Iterator[Finding]:
    """An agent that gave empty text, where the next step or the user was waiting for it."""
    run = scan.run
    for step in () if run.transcript else run.steps:
        if step.ending != "returned" or not is_agent(step) or step.index in scan.children:
            continue
        output = step.output
        if isinstance(output, dict):
            given = step.input if isinstance(step.input, dict) else {}
            # To empty a key that held something is to reset it.
            keys = [
                key for key, item in output.items() if _is_blank_text(item) and key not in given
            ]
            is_all = len(output) == 1 and (step.index in run.output_from or _is_read(scan, step))
            for key in keys:
                if (is_all or key in (run.output_keys or ())) and not _is_mended(scan, step, key):
                    yield Finding(step.index, f"gave {quoted(output[key])} as {quoted(key)}")
        elif _is_blank_text(output) and step.input:
            yield Finding(step.index, f"gave {quoted(output)}")


def _is_blank_text(value: Json) -> bool:
    return isinstance(value, str) and is_blank(value)


def _is_mended(scan: Scan, step: Step, key: str) -> bool:
    later = [each for each in scan.children[step.parent] if each.index > step.index]
    return any(each.output[key] for each in _writers(later, key))


def _is_read(scan: Scan, step: Step) -> bool:
    steps = scan.run.steps
    readers = (steps[e.target] for e in scan.run.edges if e.source == step.index and e.observed)
    return any(each.kind == "agent" for each in readers)
