"""Detectors of a tool or a look-up that failed, or brought nothing back."""

import re
from collections.abc import Iterable, Iterator

from culpable._evidence.detectors.actions import is_action
from culpable._evidence.detectors.facts import author_of_id
from culpable._evidence.detectors.scan import Finding, Scan
from culpable._evidence.words import words_in_name
from culpable._graph.order import ancestors
from culpable._model import Json, Step
from culpable._model.run import is_agent, is_tool, is_traced, raised_by
from culpable._text import kind_of_error, quoted
from culpable._values.messages import (
    calls_in,
    content_of,
    histories_in,
    is_history,
    is_message,
    latest,
    leaves,
    role_of,
    text_of,
)
from culpable._values.paths import opened
from culpable._values.tool_errors import error_in, returned_error

_ABSENT = re.compile(
    r"not ?found|no such|does ?n[o']t exist|KeyError|LookupError|\b404\b"
    r"|\b(?:no|unknown|invalid) (?!error)\w+(?: \w+)?:? \W?\w*-?\d",
    re.IGNORECASE,
)
_TURNED_DOWN = re.compile(
    r"\b(?:can ?not be|can't be|not (?:be )?(?:allowed|permitted|eligible|refundable)|ineligible"
    r"|non-\w+|already (?:been )?\w+ed|polic(?:y|ies)|blocked|declined|rejected|exceeds"
    r"|outside (?:of )?the|requires? (?:\w+ )?approval|insufficient|not enough)\b",
    re.IGNORECASE,
)
_OUTAGE = re.compile(
    r"time[d ]*out|unavailable|connect|\b5\d\d\b|\b429\b|rate limit|quota|Traceback|internal"
    r"|reached|context|token",
    re.IGNORECASE,
)
_ADMITS = re.compile(
    r"\b(?:sorry|unfortunately|afraid|unable|can ?not|not|no|declined|blocked|ineligible)\b"
    r"|n['\u2019]t\b",
    re.IGNORECASE,
)
_LOOKS_UP = frozenset(
    [
        "search",
        "retrieve",
        "retriever",
        "retrieval",
        "find",
        "lookup",
        "look",
        "fetch",
        "query",
        "get",
        "list",
        "read",
        "load",
        "scrape",
        "browse",
        "research",
        "researcher",
    ]
)
_FINDS = re.compile(
    r"(?:^|_)(?:results?|doc(?:ument)?s|pages|hits|matches|rows|records|items|sources|chunks"
    r"|passages|context|articles|data)$",
    re.IGNORECASE,
)
_NOTHING = re.compile(
    r"\W*(?:sorry\W+)?"
    r"(?:no[ _](?:[\w-]+[ _]){0,4}(?:results?|match(?:es)?|found|available|returned)"
    r"|(?:found )?(?:0|zero) (?:\w+ )?(?:result|match|row|hit|document)(?:e?s)?"
    r"|nothing (?:\w+ )?found|(?:\w+ ){0,2}not[ _]found|no (?:rows|data|hits|documents|records))\b",
    re.IGNORECASE,
)
_ALL_CLEAR = re.compile(r"error|issue|problem|conflict|violation|warning|duplicate|vulnerab", re.I)
_ASKS_WHETHER = frozenset({"grep", "check", "verify", "exists"})
_SHORT = 300
_PAGE_TITLE = re.compile(r"<(?:title|h1)[^>]*>\s*([^<]{1,120})", re.IGNORECASE)
_ERROR_PAGE = re.compile(
    r"\W*(?:(?:HTTP(?:/[\d.]+)?|error)\W*)?(?:[45]\d\d\W+(?:page )?(?:forbidden|not found"
    r"|unauthori[sz]ed"
    r"|bad (?:gateway|request)|service (?:temporarily )?unavailable|internal server error"
    r"|too many requests|gateway time)|access denied\b(?! (?:errors?|is|means)\b)|page not found"
    r"|just a moment|attention required|checking your browser|are you a (?:robot|human)"
    r"|(?:please )?(?:enable (?:javascript|js|cookies)|verify (?:that )?you are (?:a )?human)"
    r"|you need to enable javascript|rate limit exceeded|too many requests|service unavailable)",
    re.IGNORECASE,
)
_LABEL = re.compile(r"[\w *#]{1,30}:\W*|<\w+>|\W+")
_LONGEST_ERROR_PAGE = 1500
_RACE_SHARE = 0.2
_RACE_MS = 2


def tool_errors(scan: Scan) -> Iterator[Finding]:
    """A fault, unless a model was shown the error and something came of that.

    The rule nominates an exception by itself, so one that stays a fault is not reported here.
    """
    graded = _graded_errors(scan)
    return (each for each in graded if each.mild or not scan.run.steps[each.step].error)


def wrong_arguments(scan: Scan) -> Iterator[Finding]:
    """A tool found nothing under an id that an earlier step had changed or made up."""
    for error in _graded_errors(scan):
        tool = scan.run.steps[error.step]
        if not error.mild and _ABSENT.search(error.reason) and (author := author_of_id(scan, tool)):
            yield author._replace(consumer=tool.index)


def _graded_errors(scan: Scan) -> Iterator[Finding]:
    errors = {s.index: e for s in scan.tools if (e := raised_by(s) or returned_error(s))}
    if not errors:
        return
    steps = scan.run.steps
    asked = [
        (step.index, call["name"])
        for step in steps
        if not is_tool(step)
        for call in calls_in(latest(step.output))
    ]
    first_asked = {name: index for index, name in reversed(asked)}
    sound = [step for step in scan.tools if step.ending == "returned" and step.index not in errors]
    moved_on = max(
        max((i for i, _ in asked if sound and i < sound[-1].index), default=-1), _last_heard(scan)
    )
    for index, error in errors.items():
        step = steps[index]
        reason = error if step.error else f"returned an error: {error}"
        sign = Finding(index, reason, mild=True, category=step.error and kind_of_error(error))
        is_shown = first_asked.get(step.agent, index) < index and not _ended_its_caller(scan, step)
        if made := _ABSENT.search(error) and _acted_on(step, filter(_makes_something, sound)):
            yield sign._replace(related=(made.index,))
        elif is_shown and index < moved_on:
            yield sign
        elif is_shown and _is_relayed_refusal(scan, index, error):
            yield sign._replace(category="tool_refusal")
        else:
            yield Finding(index, reason)


def _last_heard(scan: Scan) -> int:
    """The first step after the user last spoke."""
    run = scan.run
    if run.transcript and any(each.kind == "comment" for each in run.signals):
        return len(run.steps)
    for step in reversed(scan.models):
        if is_history(step.input) and role_of(step.input[-1]) == "user" and run.transcript:
            return step.index
    # A pause is where a live run hears from its user.
    return max((step.index for step in run.steps if step.ending == "paused"), default=-1)


def _ended_its_caller(scan: Scan, step: Step) -> bool:
    passers = (scan.run, *ancestors(scan.run, step.index))
    return any(getattr(each, "error_from", None) == step.index for each in passers)


def _acted_on(probe: Step, actions: Iterable[Step]) -> Step | None:
    """The later action on the very thing that a look-up did not find."""
    sought = {leaf for _, leaf in leaves(probe.input) if isinstance(leaf, str)}
    for step in () if is_action(probe) else actions:
        given = (leaf for _, leaf in leaves(step.input) if isinstance(leaf, str))
        if step.index > probe.index and not sought.isdisjoint(given):
            return step
    return None


def _makes_something(step: Step) -> bool:
    verbs = {
        "create",
        "write",
        "save",
        "add",
        "insert",
        "put",
        "make",
        "mkdir",
        "register",
        "touch",
    }
    return not verbs.isdisjoint(words_in_name(step.agent))


def _is_relayed_refusal(scan: Scan, index: int, error: str) -> bool:
    """The tool said no on purpose, and the model's next words say so."""
    said = next((each.text for each in scan.replies if each.step.index > index and each.text), None)
    said = said or text_of(latest(scan.run.output))
    return bool(_TURNED_DOWN.search(error) and not _OUTAGE.search(error) and _ADMITS.search(said))


def swallowed_errors(scan: Scan) -> Iterator[Finding]:
    """An agent that gave an error's text in place of its work."""
    for step in () if scan.run.transcript else scan.run.steps:
        if not is_agent(step) or step.error or step.index in scan.children:
            continue
        for key, text in _texts_given(step):
            if (error := error_in(text)) and text not in text_of(step.input):
                yield Finding(step.index, f"gave an error{_under(key)}: {error}")
                break


def error_pages(scan: Scan) -> Iterator[Finding]:
    for step in scan.run.steps:
        if not (is_tool(step) or (is_agent(step) and _is_look_up(step))) or returned_error(step):
            continue
        texts = [text for _, text in _texts_given(step) if " " in text]
        pages = [heading for text in texts if (heading := _error_heading(text))]
        # One blocked page among several results leaves something to work with.
        others = [text for text in texts if len(text) > _SHORT and not _error_heading(text)]
        if pages and not others and pages[0] not in text_of(latest(step.input)):
            yield Finding(step.index, f"gave an error page as content: {quoted(pages[0])}")


def _error_heading(text: str) -> str | None:
    title = _PAGE_TITLE.search(text, 0, 4000) if text.lstrip()[:1] == "<" else None
    if title is None and len(text) > _LONGEST_ERROR_PAGE:
        return None
    heading = (title[1] if title else text).strip()
    return heading[:100] if _ERROR_PAGE.match(heading) else _error_under_a_link(text)


def _error_under_a_link(text: str) -> str | None:
    """A search tool sets each page under labels of its own. Here its only page is an error."""
    lines = [line for line in map(str.strip, text.splitlines()) if line]
    links = [at for at, line in enumerate(lines) if "://" in line and len(line.split()) < 4]
    if len(links) != 1:
        return None
    is_label = _LABEL.fullmatch
    body = next((line for line in lines[links[0] + 1 :] if not is_label(line)), "")
    return body[:100] if _ERROR_PAGE.match(body) or error_in(body) else None


def nothing_found(scan: Scan) -> Iterator[Finding]:
    """An empty look-up, unless another call or a later look-up found something.

    One just before an action on the same thing only made sure that it had not been done.
    """
    steps = [s for s in scan.run.steps if s.ending == "returned" and s.kind in ("agent", "tool")]
    empty = [step for step in steps if not step.plumbing and _is_empty_handed(step)]
    if not empty:
        return
    skipped = {step.index for step in empty} | {step.parent for step in empty}
    found = [
        s for s in steps if s.index not in skipped and _is_look_up(s) and not returned_error(s)
    ]
    names = {step.agent for step in found}
    for step in empty:
        following = [each for each in scan.tools if each.index > step.index][:1]
        if _acted_on(step, filter(is_action, following)):
            continue
        if step.agent not in names and not any(_takes_over(each, step) for each in found):
            asked = f" for {quoted(step.input, 80)}" if is_tool(step) and step.input else ""
            yield Finding(step.index, f"found nothing{asked}: {quoted(_given_back(step), 80)}")


def _takes_over(later: Step, empty: Step) -> bool:
    """Whether a later look-up was for the same thing."""
    if later.index < empty.index:
        return False
    if is_traced(later) and is_traced(empty):
        return not set(later.writes or ()).isdisjoint(empty.writes or ())
    # An agent that is shown the empty result has all its words, and has looked nothing up.
    is_named = not _LOOKS_UP.isdisjoint(words_in_name(later.agent))
    if not is_tool(later) and (not is_named or any(histories_in(later.input))):
        return False
    sought = set(re.findall(r"\w{3,}", text_of(empty.input).lower()))
    return not sought.isdisjoint(re.findall(r"\w{3,}", text_of(later.input).lower()))


def _is_look_up(step: Step) -> bool:
    if not _LOOKS_UP.isdisjoint(words_in_name(step.agent)):
        return True
    if is_tool(step):
        return not is_action(step)
    return isinstance(step.output, dict) and any(map(_FINDS.search, step.output))


def _given_back(step: Step) -> Json:
    return content_of(step.output) if is_message(step.output) else step.output


def _is_empty_handed(step: Step) -> bool:
    output = _given_back(step)
    if output is None and step.changed:  # It put what it found in shared state.
        return _is_look_up(step) and not any(leaves(step.changed))
    if not _holds_nothing(opened(output)) or _ALL_CLEAR.search(step.agent):
        return False
    if not _ASKS_WHETHER.isdisjoint(words_in_name(step.agent)):
        return False  # "No" is as good an answer as "yes".
    if output in (None, "", {}):  # Only a name says that more was wanted.
        is_named = not _LOOKS_UP.isdisjoint(words_in_name(step.agent))
        # A tool that takes nothing and gives nothing is a signal, such as "finished".
        sought = bool(step.input) if is_tool(step) else step.input is not None
        return is_named and sought and not is_traced(step)
    return _is_look_up(step)


def _holds_nothing(value: Json) -> bool:
    if isinstance(value, str):
        says_so = len(value) < _SHORT and _NOTHING.match(value)
        return not value.strip() or bool(says_so and not _ALL_CLEAR.search(says_so[0]))
    if not isinstance(value, dict) or not value:
        return value in (None, [], {})
    finds = [item for key, item in value.items() if _FINDS.search(key)]
    rest = (item for key, item in value.items() if not _FINDS.search(key))
    has_more = any(isinstance(item, list) and item for item in rest)
    return bool(finds) and not has_more and all(map(_holds_nothing, finds))


def timeouts(scan: Scan) -> Iterator[Finding]:
    """A step that was cancelled with nothing to show, in a run that went on without it."""
    run = scan.run
    for step in run.steps if run.ending == "returned" else ():
        if step.ending != "cancelled" or step.latency_ms is None or step.output is not None:
            continue
        is_outermost = step.parent is None or run.steps[step.parent].ending == "returned"
        siblings = scan.children[step.parent]
        if is_outermost and not any(_ended_it(each, step) for each in siblings if each is not step):
            reason = (
                f"was cancelled after {step.latency_ms:,.0f} ms, and the run went on without it"
            )
            yield Finding(step.index, reason)


def _ended_it(other: Step, cancelled: Step) -> bool:
    """Whether `other` won a race with it, or failed beside it."""
    if other.ending == "cancelled" or other.latency_ms is None:
        return False
    lasted = cancelled.latency_ms or 0
    offset = ((other.started_at or 0) - (cancelled.started_at or 0)) * 1000
    before_the_end = lasted - (offset + other.latency_ms)
    is_parallel = cancelled.index not in other.after and other.index not in cancelled.after
    return is_parallel and -_RACE_MS < before_the_end < max(_RACE_MS, _RACE_SHARE * lasted)


def _texts_given(step: Step) -> list[tuple[str, str]]:
    if type(output := opened(step.output)) is str:
        return [("", output)]
    return [(key, leaf) for key, leaf in leaves(latest(output)) if isinstance(leaf, str)]


def _under(key: str) -> str:
    return f" as {quoted(key)}" if key else ""
