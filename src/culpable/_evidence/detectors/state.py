"""Detectors of a graph's state that lost, doubled or never got what it should hold."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from culpable._evidence import words
from culpable._evidence.detectors.progress import stems_of, was_given_nothing
from culpable._evidence.detectors.scan import MOST_TRIED, Finding, Scan
from culpable._model import Json, Run, Step
from culpable._model.patterns import lazy_pattern
from culpable._model.run import is_agent, is_traced, result_of
from culpable._model.text import counted, quoted
from culpable._model.values.blank import is_blank
from culpable._model.values.media import without_media
from culpable._model.values.messages import (
    content_of,
    histories_in,
    is_message,
    role_of,
    text_of,
    without_metadata,
)
from culpable._model.values.parsing import as_dict

_NUMBER = lazy_pattern(r"\d+")
_WORDS_KEPT = 0.3
"""The share of a request's words that a summary must keep."""


class _Node(NamedTuple):
    """A node that returned an update."""

    step: Step
    state: dict[str, Json]
    """The state that followed it. Empty if that is not known."""
    successors: dict[int, list[Step]]
    """For each step of its graph, the steps that control went to."""

    def next_reader(self, key: str) -> Step | None:
        """The nearest later node that reads a key."""
        seen = {self.step.index}
        waiting = deque([self.step])
        while waiting:
            for step in self.successors.get(waiting.popleft().index, ()):
                if step.kind == "agent" and (step.reads is None or key in step.reads):
                    return step
                if step.index not in seen:
                    seen.add(step.index)
                    waiting.append(step)
        return None


def _nodes(scan: Scan) -> list[_Node]:
    """The nodes of each graph in a run, less those whose update never reached the state."""
    run = scan.run
    nodes = []
    retried = {check.step for check in run.checks if check.method == "retry"}
    for parent, steps in scan.children.items():
        agents = [step for step in steps if step.kind == "agent" and isinstance(step.input, dict)]
        if not any(map(is_traced, agents)):
            continue
        successors = defaultdict(list)
        for step in steps:
            for before in step.after:
                successors[before].append(step)
        final_state = None
        starts = [step for step in agents if not step.after]
        # A step may run several graphs at once, and its output is then the state of none.
        if all(step.input == agents[0].input for step in starts[1:]):
            final_state = run.output if parent is None else run.steps[parent].output
        for step in agents:
            has_an_update = step.ending == "returned" and isinstance(step.output, dict)
            if has_an_update and step.index not in retried:
                later = _next_node(step, successors)
                state = later.input if later else final_state
                nodes.append(_Node(step, as_dict(state), successors))
    return nodes


def _next_node(step: Step, successors: dict[int, list[Step]]) -> Step | None:
    """The first node after a step, past any routers."""
    for later in successors.get(step.index, ()):
        if later.kind == "agent":
            return later
        beyond = _next_node(later, successors)
        if beyond:
            return beyond
    return None


def lost_histories(scan: Scan) -> Iterator[Finding]:
    """Find a node that left a history without the request, for a later step to go on with."""
    for node in scan.once(_nodes):
        step = node.step
        for key, before in histories_in(step.input):
            after = node.state.get(key)
            if key not in step.output or not isinstance(after, list) or after[:1] == before[:1]:
                continue
            request = _last_request(before)
            reader = node.next_reader(key)
            if request and reader and not _tells_of(request, reader.input):
                left = counted(len(after), "message")
                reason = f"left {left} in {quoted(key)}, without the request {quoted(request, 80)}"
                yield Finding(step.index, reason)


def _last_request(history: list[Json]) -> str:
    for message in reversed(history):
        if is_message(message) and role_of(message) == "user":
            return without_media(text_of(content_of(message)))
    return ""


def _tells_of(request: str, state: Json) -> bool:
    """Whether a state holds a request, or enough of its words to sum it up."""
    text = without_media(text_of(state))
    if request in text:
        return True
    topics = _topics_of(request)
    return len(topics & _topics_of(text)) >= _WORDS_KEPT * len(topics)


def _topics_of(text: str) -> set[str]:
    return stems_of(text) | set(_NUMBER.findall(text))


def doubled_lists(scan: Scan) -> Iterator[Finding]:
    """Find a node that handed back the list it was given, which a reducer then added to itself."""
    for node in scan.once(_nodes):
        step = node.step
        for key in step.appends or step.output:
            had = step.input.get(key)
            is_doubled = _is_doubled(had, step.output.get(key), node.state.get(key))
            if is_doubled and _is_used(scan.run, node, key):
                items = counted(len(had), "item")
                reason = f"handed back the {items} in {quoted(key)}, which its reducer added again"
                yield Finding(step.index, reason)


def _is_doubled(had: Json, gave: Json, now: Json) -> bool:
    """Whether a node gave back the list that it had, and the state now holds both."""
    if not (isinstance(had, list) and isinstance(gave, list) and isinstance(now, list)):
        return False
    if not had or len(gave) < len(had) or len(now) < len(had) + len(gave):
        return False
    # A lone item, or the same item again and again, may well have been added afresh.
    is_telling = len(gave) > len(had) or had[0] != had[-1] or is_message(had[0])
    return is_telling and without_metadata(gave[: len(had)]) == without_metadata(had)


def _is_used(run: Run, node: _Node, key: str) -> bool:
    """Whether a later node or turn reads a key, or it may be what the graph is run for."""
    if node.next_reader(key):
        return True
    if run.output_keys is not None:
        return key in run.output_keys or (key == "messages" and run.thread is not None)
    return key == "messages" or _next_node(node.step, node.successors) is None


def stale_results(scan: Scan) -> Iterator[Finding]:
    """Find a run that ended on a result which the thread's last turn had left in the state."""
    run = scan.run
    steps = scan.children.get(None, [])
    if run.thread is None or run.ending != "returned" or not steps:
        return
    initial, given, final = steps[0].input, run.input, run.output
    if not (isinstance(initial, dict) and isinstance(given, dict) and isinstance(final, dict)):
        return
    left_over = [key for key in initial if key not in given and not _writers(steps, key)]
    keys = run.output_keys or list(filter(words.RESULT_KEY.search, final))
    if any(key in final and key not in left_over and key not in given for key in keys):
        return  # Some result is this turn's.
    for key in keys:
        if key not in left_over or not initial[key] or initial[key] != final.get(key):
            continue
        readers = [step for step in steps if step.goto and key in (step.reads or ())]
        if readers or run.output_keys:
            reason = f"ended the run on the {quoted(key)} of an earlier turn: {quoted(final[key])}"
            yield Finding((readers or steps)[-1].index, reason)
            return


def _writers(steps: list[Step], key: str) -> list[Step]:
    nodes = (step for step in steps if step.kind == "agent" and isinstance(step.output, dict))
    return [step for step in nodes if key in step.output]


def unwritten_outputs(scan: Scan) -> Iterator[Finding]:
    """Find who ended a graph with none of its output written, or with its user unanswered."""
    run = scan.run
    steps = scan.children.get(None, [])
    if run.ending != "returned" or not isinstance(run.output, dict) or not steps:
        return
    if _ends_on_the_users_message(run, steps):
        reason = "the run ended, and no step had answered the user"
        yield Finding(_who_ended(steps).index, reason)
        return
    keys = run.output_keys
    if not keys or any(run.output.get(key) or _writers(steps, key) for key in keys):
        return
    last = next((step for step in reversed(steps) if step.kind == "agent"), steps[-1])
    if _speaks_last(last):
        return  # It spoke to the user instead, as when it asks what was meant.
    reason = f"the run ended, and no step had written {quoted(keys[0])}"
    yield Finding(_who_ended(steps).index, reason)


def _speaks_last(step: Step) -> bool:
    """Whether a step's update ends a chat with a reply, or with a message under its own name."""
    for _, history in histories_in(step.output):
        message = history[-1]
        if role_of(message) == "assistant":
            return True
        if role_of(message) == "user" and message.get("name") == step.agent:
            return True
    return False


def _ends_on_the_users_message(run: Run, steps: list[Step]) -> bool:
    """Whether a chat's result closes with the message that came in, and has no other answer."""
    result = result_of(run)
    chats = dict(histories_in(result))
    if not chats or any(role_of(history[-1]) != "user" for history in chats.values()):
        return False
    began_with = dict(histories_in(steps[0].input))
    for key, history in chats.items():
        # An agent's own words may come back under the role `user`.
        if key not in began_with or text_of(began_with[key][-1]) != text_of(history[-1]):
            return False
    written = {key for key in result if key not in chats and _writers(steps, key)}
    chose_no_route = steps[-1].kind == "router" and not steps[-1].goto  # Not even the end.
    if run.output_keys is None and chose_no_route:
        written = set(filter(words.RESULT_KEY.search, written))
    return all(is_blank(result[key]) for key in written)


def _who_ended(steps: list[Step]) -> Step:
    """The step that routed the run to its end, or else the last one that wrote nothing."""
    last = steps[-1]
    if last.goto or last.kind == "router":
        return last
    silent = [step for step in steps if is_agent(step) and not step.output and not step.goto]
    return silent[-1] if silent else last


def blank_outputs(scan: Scan) -> Iterator[Finding]:
    """Find an agent that gave empty text, where the next step or the user was waiting for it."""
    if scan.run.transcript:
        return
    agents = [step for step in scan.run.steps if step.ending == "returned" and is_agent(step)]
    blanks = [step for step in agents if _has_blank_text(step.output)]
    for step in blanks[:MOST_TRIED]:
        if step.index in scan.children or was_given_nothing(step, blanks):
            continue  # The blank began inside it, or before it.
        if isinstance(step.output, dict):
            for key, item in step.output.items():
                if _is_blank_text(item) and _is_awaited(scan, step, key):
                    yield Finding(step.index, f"gave {quoted(item)} as {quoted(key)}")
        elif step.input:
            yield Finding(step.index, f"gave {quoted(step.output)}")


def _has_blank_text(output: Json) -> bool:
    if isinstance(output, dict):
        return any(map(_is_blank_text, output.values()))
    return _is_blank_text(output)


def _is_blank_text(value: Json) -> bool:
    return isinstance(value, str) and is_blank(value)


def _is_awaited(scan: Scan, step: Step, key: str) -> bool:
    """Whether someone was waiting for a key of a step's output, and no later step filled it."""
    run = scan.run
    if isinstance(step.input, dict) and key in step.input:
        return False  # To empty a key that held something is to reset it.
    later = [each for each in scan.children[step.parent] if each.index > step.index]
    if any(each.output[key] for each in _writers(later, key)):
        return False
    if key in (run.output_keys or ()):
        return True
    if len(step.output) > 1:
        return False
    if step.index in run.output_from:
        return True
    readers = (run.steps[e.target] for e in run.edges if e.source == step.index and e.observed)
    return any(each.kind == "agent" for each in readers)
