"""Detectors of a tool or a look-up that did not fail, and yet brought nothing of use."""

import re
from collections.abc import Iterator

from culpable._evidence import words
from culpable._evidence.detectors.actions import is_action
from culpable._evidence.detectors.facts import invented_ids
from culpable._evidence.detectors.progress import was_given_nothing
from culpable._evidence.detectors.scan import MOST_TRIED, Finding, Scan, following, text_leaves
from culpable._evidence.words import name_has
from culpable._model import Json, Step
from culpable._model.graph.order import ancestors
from culpable._model.patterns import lazy_pattern
from culpable._model.run import is_agent, is_tool, is_traced
from culpable._model.text import quoted
from culpable._model.values.blank import is_blank
from culpable._model.values.media import is_encoded, without_media
from culpable._model.values.messages import (
    content_of,
    histories_in,
    is_message,
    latest,
    leaves,
    text_of,
)
from culpable._model.values.paths import opened
from culpable._model.values.tool_errors import error_in
from culpable._model.workers import worker_of

_SHORT = 300
_PAGE_TITLE = lazy_pattern(r"<(?:title|h1)[^>]*>\s*([^<]{1,120})", re.IGNORECASE)
_LABEL = lazy_pattern(r"[\w *#]{1,30}:\W*|<\w+>|\W+")
_SEARCH_WORD = lazy_pattern(r"\w{3,}")
_LONGEST_ERROR_PAGE = 1500
_RACE_SHARE = 0.2
_RACE_MS = 2


def swallowed_errors(scan: Scan) -> Iterator[Finding]:
    """Find an agent that gave an error's text in place of its work."""
    if scan.run.transcript:
        return
    for step in scan.run.steps:
        if not is_agent(step) or step.error or step.index in scan.children:
            continue
        for key, text in leaves(latest(scan.opened_output(step))):
            error = isinstance(text, str) and error_in(text)
            if error and text not in text_of(step.input):
                under = f" as {quoted(key)}" if key else ""
                yield Finding(step.index, f"gave an error{under}: {error}", key=key or None)
                break


def error_pages(scan: Scan) -> Iterator[Finding]:
    """Find a tool or a look-up that gave a block page or an HTTP error page as content."""
    for step in scan.run.steps:
        looks_up = is_tool(step) or (is_agent(step) and _is_look_up(step))
        if not looks_up or scan.returned_error(step):
            continue
        heading = _only_error_page(scan, step)
        if heading and heading not in text_of(latest(step.input)):
            yield Finding(step.index, f"gave an error page as content: {quoted(heading)}")


def _only_error_page(scan: Scan, step: Step) -> str | None:
    """The heading of a step's error page, unless a real page came beside it."""
    first = None
    for text in text_leaves(latest(scan.opened_output(step))):
        if " " not in text or is_encoded(text):
            continue
        heading = _error_heading(text)
        if heading is None and len(text) > _SHORT:
            return None
        first = first or heading
    return first


def _error_heading(text: str) -> str | None:
    title = None
    if text.lstrip().startswith("<"):
        title = _PAGE_TITLE.search(text, 0, 4000)
    if title is None and len(text) > _LONGEST_ERROR_PAGE:
        return None
    heading = (title[1] if title else text).strip()
    if words.ERROR_PAGE.match(heading):
        return heading[:100]
    return _error_under_a_link(text)


def _error_under_a_link(text: str) -> str | None:
    """The error under a result's only link. A search tool sets each page under its own labels."""
    if "://" not in text:
        return None
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    links = [at for at, line in enumerate(lines) if "://" in line and len(line.split()) < 4]
    if len(links) != 1:
        return None
    body = next((line for line in lines[links[0] + 1 :] if not _LABEL.fullmatch(line)), "")
    if words.ERROR_PAGE.match(body) or error_in(body):
        return body[:100]
    return None


def nothing_found(scan: Scan) -> Iterator[Finding]:
    """Find an empty look-up. A model that rewords its search in vain gets one finding."""
    fruitless = list(_fruitless_look_ups(scan))
    if not fruitless:
        return
    asking = {worker_of(scan.run, reply.step).index for reply in scan.replies if reply.calls}
    attempts: dict[tuple[str, int], list[Step]] = {}
    for step in fruitless:
        callers = (each.index for each in ancestors(scan.run, step.index))
        asker = next((index for index in callers if index in asking), step.index)
        attempts.setdefault((step.agent, asker), []).append(step)
    for first, *later in attempts.values():
        asked = ""
        if is_tool(first) and first.input:
            asked = f" for {quoted(first.input, 80)}"
        reason = f"found nothing{asked}: {quoted(_result_of(first), 80)}"
        yield Finding(first.index, reason, related=tuple(each.index for each in later))


def _fruitless_look_ups(scan: Scan) -> Iterator[Step]:
    """Yield each empty look-up, unless another call or a later look-up found something."""
    steps = [s for s in scan.run.steps if s.ending == "returned" and s.kind in ("agent", "tool")]
    empty = [step for step in steps if not step.plumbing and _is_empty_handed(scan, step)]
    if not empty:
        return
    around_empty = {outer.index for step in empty for outer in ancestors(scan.run, step.index)}
    fruitless = around_empty | {step.index for step in empty}
    finds = _Finds([s for s in steps if s.index not in fruitless and not scan.returned_error(s)])
    invented = invented_ids(scan)
    for step in empty:
        if step.index in around_empty or was_given_nothing(step, empty):
            continue  # It only passes the emptiness on.
        if invented and not invented.isdisjoint(text_leaves(step.input)):
            continue  # The event is the invention.
        tools = [step, *filter(is_tool, ancestors(scan.run, step.index))]
        if not any(finds.make_up_for(tool) or _precedes_its_action(scan, tool) for tool in tools):
            yield step


class _Finds:
    """What a run's look-ups did find, indexed so that each question takes the same time."""

    def __init__(self, steps: list[Step]) -> None:
        self._names: set[str] = set()
        self._last_to_write: dict[str, int] = {}
        self._last_to_seek: dict[str, Step] = {}
        for step in filter(_is_look_up, steps):
            self._names.add(step.agent)
            self._last_to_write.update(dict.fromkeys(step.writes or (), step.index))
            # An agent that is shown the empty result has all its words, and has looked nothing up.
            if is_tool(step) or (_is_named_a_look_up(step) and not any(histories_in(step.input))):
                self._last_to_seek.update(dict.fromkeys(_words_sought(step), step))

    def make_up_for(self, empty: Step) -> bool:
        """Whether the same step found something else, or a later one found the same thing."""
        if empty.agent in self._names:
            return True
        if any(self._last_to_write.get(key, -1) > empty.index for key in empty.writes or ()):
            return True
        for word in _words_sought(empty):
            later = self._last_to_seek.get(word)
            # Two nodes have the words of their whole state in common.
            if later and later.index > empty.index and not (is_traced(later) and is_traced(empty)):
                return True
        return False


def _words_sought(step: Step) -> list[str]:
    return _SEARCH_WORD.findall(without_media(text_of(step.input)).lower())


def _precedes_its_action(scan: Scan, look_up: Step) -> bool:
    """Whether the next tool acts on the same thing, so the look-up only checked that none had."""
    later = following(scan.tools, look_up.index, most=1)
    if not later or is_action(look_up) or not is_action(later[0]):
        return False
    return not set(text_leaves(look_up.input)).isdisjoint(text_leaves(later[0].input))


def _is_named_a_look_up(step: Step) -> bool:
    return name_has(step.agent, words.LOOK_UP_WORDS)


def _is_look_up(step: Step) -> bool:
    if _is_named_a_look_up(step):
        return True
    if is_tool(step):
        return not is_action(step) and not words.is_handoff_tool(step.agent)
    return isinstance(step.output, dict) and any(map(words.names_findings, step.output))


def _result_of(step: Step) -> Json:
    """A step's output, out of any message that carries it."""
    if is_message(step.output):
        return content_of(step.output)
    return step.output


def _is_empty_handed(scan: Scan, step: Step) -> bool:
    """Whether a step was to look something up, and came back with nothing."""
    output = _result_of(step)
    if output is None and step.changed:  # It put what it found in shared state.
        return _is_look_up(step) and not any(leaves(step.changed))
    data = scan.opened_output(step) if output is step.output else opened(output)
    if not _holds_nothing(data) or words.TROUBLE.search(step.agent):
        return False
    if name_has(step.agent, words.YES_OR_NO_VERBS):
        return False  # "No" is as good an answer as "yes".
    if output not in (None, "", {}):
        return _is_look_up(step)
    # A tool that takes nothing and gives nothing is a signal, such as "finished".
    has_sought = bool(step.input) if is_tool(step) else step.input is not None
    is_a_node = is_traced(step) or step.reads is not None  # It may have nothing to update.
    return _is_named_a_look_up(step) and has_sought and not is_a_node


def _holds_nothing(value: Json) -> bool:
    """Whether a result is empty, says that nothing was found, or has only empty findings."""
    if isinstance(value, str):
        if is_blank(value):
            return True
        says_so = len(value) < _SHORT and words.NOTHING_FOUND.match(value)
        return bool(says_so and not words.TROUBLE.search(says_so[0]))
    if not isinstance(value, dict) or not value:
        return value in (None, [], {})
    findings = []
    for key, item in value.items():
        if words.names_findings(key):
            findings.append(item)
        elif isinstance(item, list) and item:
            return False
    return bool(findings) and all(map(_holds_nothing, findings))


def timeouts(scan: Scan) -> Iterator[Finding]:
    """Find a step that was cancelled with nothing to show, in a run that went on without it."""
    run = scan.run
    if run.ending != "returned":
        return
    cancelled = [step for step in run.steps if step.ending == "cancelled" and step.output is None]
    for step in cancelled[:MOST_TRIED]:
        is_outermost = step.parent is None or run.steps[step.parent].ending == "returned"
        if step.latency_ms is None or not is_outermost:
            continue
        if not any(_ended_beside(other, step) for other in scan.children[step.parent]):
            was_cancelled = f"was cancelled after {step.latency_ms:,.0f} ms"
            yield Finding(step.index, f"{was_cancelled}, and the run went on without it")


def _ended_beside(other: Step, cancelled: Step) -> bool:
    """Whether `other` won a race with a cancelled step, or failed beside it."""
    if other.ending == "cancelled" or other.latency_ms is None:
        return False
    if cancelled.index in other.after or other.index in cancelled.after:
        return False
    lasted = cancelled.latency_ms or 0
    began_later_by = ((other.started_at or 0) - (cancelled.started_at or 0)) * 1000
    ended_earlier_by = lasted - (began_later_by + other.latency_ms)
    return -_RACE_MS < ended_earlier_by < max(_RACE_MS, _RACE_SHARE * lasted)
