"""A cause, written up in Markdown for whoever will fix it.

Recorded text stays text: it stands only in code spans and code blocks.
"""

import difflib
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from culpable._io.present import highlight
from culpable._io.present.occurrences import Occurrences
from culpable._io.present.payload import FieldMark, lines_of
from culpable._io.present.prompts import marked_prompt, places_of_rule, prompt_of
from culpable._io.present.units import moment
from culpable._model import Cause, Run, Step, Verdict
from culpable._model.metadata import pairs_in
from culpable._model.run import result_of
from culpable._model.sections import BASIS_IN_WORDS
from culpable._model.text import counted, one_line, shortened
from culpable._model.verdict import key_of
from culpable._model.workers import label_at

_EXAMPLES = 3
_CAUSES = 10
_MOST_LINES = 30
_ROOM = 3000


class PromptDiff(NamedTuple):
    """The change of a prompt with which a cause began."""

    since: str
    """When that was, and how often the cause came before and after."""
    before: str
    after: str


def write_up(found: Occurrences, change: PromptDiff | None, where: Sequence[str]) -> str:
    """Return the Markdown on a cause.

    Args:
        found: The run to show in detail, and what the others have to say.
        change: The change of a prompt behind the cause, if there is one.
        where: The paths and flags by which a command finds these runs.
    """
    verdict = found.subject
    parts = [*_heading(verdict), _bullets(_facts(found))]
    if verdict.cause:
        parts += _cause(verdict.cause, verdict)
        parts += _prompt(verdict.cause, verdict.run, change)
    parts += _steps(verdict.run)
    parts += _examples(found)
    if verdict.cause and verdict.cause.advice:
        parts += ["## Advice", _block(verdict.cause.advice)]
    parts += _verify(found, where)
    return "\n\n".join(parts) + "\n"


def option(flag: str, value: str) -> list[str]:
    """Return the words that give a flag its value, even one that looks like a flag itself."""
    if value.startswith("-"):
        return [f"{flag}={value}"]
    return [flag, value]


def _heading(verdict: Verdict) -> Iterator[str]:
    name, cause = _code(verdict.run.name), verdict.cause
    if cause:
        yield f"# {_code(str(key_of(verdict)))} in {name}"
        yield _block(shortened(cause.reason or cause.category or "failed", _ROOM))
    elif verdict.fingerprint:
        yield f"# {name} went wrong, and no cause was found"
    else:
        yield f"# {name}: {verdict.status}, with no known failure"


def _facts(found: Occurrences) -> Iterator[str]:
    verdict = found.subject
    cause = verdict.cause
    yield from _places(verdict)
    if verdict.fingerprint:
        yield from _frequency(found)
    if cause:
        yield f"**Basis:** {BASIS_IN_WORDS[cause.basis]}"
    yield f"**Run shown:** {_run_and_keys(verdict.run)}"
    if verdict.symptom:
        yield f"**Symptom:** {_code(verdict.symptom)}"
    for label, others in (("Also failed", verdict.secondary), ("Warning", verdict.warnings)):
        for other in others[:_EXAMPLES]:
            yield f"**{label}:** {_with_source(str(other), other.source)}"
    for suspect in verdict.suspects[:_EXAMPLES]:
        if suspect.reason and not cause:
            yield f"**Suspect, not accused:** {_code(suspect.agent)}, {_code(suspect.reason)}"
    for gap in verdict.gaps[:_EXAMPLES]:
        yield f"**Not checked:** {_code(str(gap))}"


def _places(verdict: Verdict) -> Iterator[str]:
    """Yield the places in the application's files that bear on the failure."""
    run, cause = verdict.run, verdict.cause
    if cause and cause.source:
        yield f"**Where:** {_code(cause.source)}"
    if cause and cause.consumer:
        sources = [
            step.source for step in run.steps if step.agent == cause.consumer and step.source
        ]
        if sources:
            yield f"**Handed to:** {_with_source(cause.consumer, sources[0])}"
    yield from _lines_that_raised(verdict)
    places = cause and places_of_rule(cause, verdict)
    if places:
        yield f"**The prompt's sentence:** {', '.join(map(_code, places))}"


def _with_source(text: str, source: str | None) -> str:
    if source:
        return f"{_code(text)} at {_code(source)}"
    return _code(text)


def _lines_that_raised(verdict: Verdict) -> list[str]:
    """Return where each exception was raised that ended the run, or that the cause is about."""
    run = verdict.run
    indexes = [run.error_from, *(each.step for each in verdict.secondary)]
    if verdict.cause:
        indexes[:0] = [side.step for side in highlight.of_cause(verdict.cause, verdict)]
    raisers: list[Step | Run] = [run.steps[index] for index in indexes if index is not None]
    raised = dict.fromkeys((each.error_source, each.error) for each in (*raisers, run))
    lines = []
    for source, error in raised:
        if source and error:
            lines.append(f"**Raised at** {_code(source)}: {_code(error)}")
    return lines[:_EXAMPLES]


def _frequency(found: Occurrences) -> Iterator[str]:
    line = f"**How often:** {found.count:,} of {counted(found.runs, 'run')}"
    if found.first is not None:
        line += f", since {moment(found.first)} UTC"
    if found.last != found.first:
        line += f", last at {moment(found.last)} UTC"
    yield line
    for pair, count, total in found.commonest_pairs():
        if total < found.runs:
            yield f"**With** {_code(pair)}: {count:,} of {counted(total, 'run')}"
    yield f"**Fingerprint:** {_code(found.subject.fingerprint or '')}"


def _run_and_keys(run: Run) -> str:
    return ", ".join(map(_code, [run.id, *pairs_in(run.metadata)[:8]]))


def _cause(cause: Cause, verdict: Verdict) -> Iterator[str]:
    run = verdict.run
    yield "## What went wrong"
    for quotation in cause.evidence:
        if quotation.step is None or not 0 <= quotation.step < len(run.steps):
            yield "Quoted from the request or the feedback:"
        else:
            yield f"Quoted from {_code(label_at(run, quotation.step))} (step {quotation.step}):"
        yield _block(shortened(quotation.text, _ROOM))
    sides = list(highlight.of_cause(cause, verdict))
    if cause.step is not None and all(side[:2] != (cause.step, "input") for side in sides):
        sides.insert(0, highlight.Side(cause.step, "input"))
    for side in sides:
        yield f"{_code(side.title(run))}:"
        yield _value(side.value(run), side.marks)


def _prompt(cause: Cause, run: Run, change: PromptDiff | None) -> Iterator[str]:
    prompt = marked_prompt(cause, run)
    if prompt is None:
        return
    yield "## The prompt"
    if prompt_of(cause, run):
        yield "The sentence that was broken stands between `>>>` and `<<<`."
    yield _block(prompt)
    if change:
        yield f"This has been happening {_code(change.since, 600)}. The change:"
        before, after = change.before.splitlines(), change.after.splitlines()
        diff = list(difflib.unified_diff(before, after, n=1, lineterm=""))
        yield _block(shortened("\n".join(diff[2:]), 2 * _ROOM), "diff")  # Two lines name the files.


def _steps(run: Run) -> Iterator[str]:
    places = dict.fromkeys((step.label, step.source) for step in run.steps if step.source)
    lines = [_with_source(label, source) for label, source in places][:_MOST_LINES]
    if run.pipeline:
        lines.append(f"The application is {_code(run.pipeline)}")
    if lines:
        yield from ("## The code that ran", _bullets(lines))


def _examples(found: Occurrences) -> Iterator[str]:
    if not found.subject.fingerprint:
        yield "## The run"
        yield from _ends_of(found.subject.run)
        return
    yield "## Inputs that fail"
    for verdict in (found.subject, *found.examples):
        yield f"Run {_run_and_keys(verdict.run)}:"
        yield _value(verdict.run.input)
        if verdict.cause:
            yield f"Cause: {_code(verdict.cause.reason)}"
        for signal in verdict.signals:
            if signal.kind == "comment":
                yield f"The user wrote: {_code(str(signal.value), _ROOM)}"
    if found.good:
        is_checked = found.good.status == "passed"
        yield "## An input that passes" if is_checked else "## An input with no known failure"
        yield f"Run {_run_and_keys(found.good.run)}:"
        yield from _ends_of(found.good.run)


def _ends_of(run: Run) -> list[str]:
    return [_value(run.input), "Its result:", _value(result_of(run))]


def _value(value: object, marks: Sequence[FieldMark] = ()) -> str:
    """Return a recorded value as a code block, shortened, with a note beside each faulty field."""
    lines = []
    for line in lines_of(value, marks, _ROOM):
        lines.append(f"{'  ' * line.depth}{line.key}{line.text}")
        if line.note:
            lines[-1] += f"  <== {line.note}"
    return _block("\n".join(lines))


def _verify(found: Occurrences, where: Sequence[str]) -> Iterator[str]:
    verdict = found.subject
    run = verdict.run
    words = ["culpable", "verify", *where, "--pipeline", run.pipeline or "MODULE:NAME"]
    if run.monitor:
        words += ["--monitor", run.monitor]
    chosen = option("--run", run.id)
    if verdict.cause:
        chosen = ["--fingerprint", verdict.fingerprint or ""]
    yield "## Verify the fix"
    yield "This runs the recorded inputs on today's code, and exits with 0 if all are now good:"
    yield _block(shlex.join([*words, *chosen]), "sh")
    tools = found.unreached_tools()
    if verdict.fingerprint and tools:
        yield (
            "If it says that the fixed code calls a tool with no recorded output, answer for that "
            "tool. These results are from good runs. Save them as `repairs.py`, and run the "
            "command below."
        )
        repairs = [f"    Repair.output({name!r}, {result!r})," for name, result in tools.items()]
        lines = ["from culpable import Repair", "", "REPAIRS = [", *repairs[:_MOST_LINES], "]"]
        yield _block("\n".join(lines), "python")
        yield _block(shlex.join([*words, *chosen, "--repairs", "repairs.py:REPAIRS"]), "sh")
    yield "This shows that no other run has been broken:"
    yield _block(shlex.join([*words, "--status", "passed,unchecked"]), "sh")
    if found.other_causes:
        yield (
            "These runs have other causes too. While one is open, a run that was good may meet it "
            "and show as newly broken, and a run that you fixed may still fail of it. `verify` "
            "lists each run under today's cause, and these were there before your change:"
        )
        yield _bullets(_other_causes(found))
    yield from ("About `verify`:", _bullets(_notes_on_verify(run)))


def _notes_on_verify(run: Run) -> list[str]:
    notes = [
        "Models are really called. Tools give their recorded results, and do not run.",
        'It imports your code. A script must do its work under `if __name__ == "__main__":`.',
        "If the application is not declared replayable, nothing runs. Make sure that all that acts "
        "on the world is a tool or has `effects=True`, and then add `--replayable`.",
    ]
    if not run.pipeline:
        notes.insert(0, "`MODULE:NAME` is the watched graph, or the function that a run calls.")
    if not run.monitor:
        notes.append(
            "If an outcome check or a judge found the failure, and the graph does not bring it, "
            "add `--monitor MODULE:NAME` or `--judge SPEC`."
        )
    return notes


def _other_causes(found: Occurrences) -> Iterator[str]:
    for (fingerprint, name), count in found.other_causes.most_common(_CAUSES):
        yield f"{_code(name)}, fingerprint {_code(fingerprint)}, in {counted(count, 'run')}"
    if len(found.other_causes) > _CAUSES:
        yield f"and {counted(len(found.other_causes) - _CAUSES, 'rarer cause')}"


def _code(text: str, limit: int = 400) -> str:
    """Return `text` as a code span that nothing in it can end."""
    text = one_line(shortened(text, limit))
    ticks = _more_backticks_than(text, at_least=1)
    if len(ticks) > 1 or not text:
        text = f" {text} "
    return f"{ticks}{text}{ticks}"


def _block(text: str, language: str = "text") -> str:
    """Return `text` as a code block that nothing in it can end."""
    lines = [one_line(line.expandtabs(4)) for line in text.replace("\r\n", "\n").split("\n")]
    fence = _more_backticks_than(text, at_least=3)
    return "\n".join([fence + language, *lines, fence])


def _bullets(items: Iterable[str]) -> str:
    """Return a list of items that are Markdown already."""
    return "\n".join(f"- {item}" for item in items)


def _more_backticks_than(text: str, at_least: int) -> str:
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(at_least, longest + 1)
