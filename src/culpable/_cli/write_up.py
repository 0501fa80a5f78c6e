"""`show --markdown`: a cause, written up for whoever will fix it."""

import difflib
import heapq
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from culpable._cli.sentences import places_of
from culpable._io.present import highlight
from culpable._io.present.markdown import block, bullets, code
from culpable._io.present.payload import FieldMark, lines_of
from culpable._io.present.prompts import marked_prompt, prompt_of
from culpable._io.present.units import moment
from culpable._model import Cause, Json, Run, Step, Verdict
from culpable._model.metadata import pairs_in
from culpable._model.run import is_tool, result_of
from culpable._model.sections import BASIS_IN_WORDS
from culpable._model.text import counted, shortened
from culpable._model.values.messages import histories_in
from culpable._model.verdict import key_of
from culpable._model.workers import label_at
from culpable._scores.prompt_changes import PromptChange, PromptHistory

_EXAMPLES = 3
_CAUSES = 10
_MOST_COUNTED = 10_000
_MOST_LINES = 30
_ROOM = 3000
_LONGEST_RESULT = 300


class Occurrences:
    """What the runs of one application show of the cause of `subject`. Add each of them."""

    def __init__(self, subject: Verdict) -> None:
        self.subject = subject
        self.runs = 0
        self.count = 0
        self.first = self.last = subject.run.started_at
        self.examples: list[Verdict] = []
        """The latest other runs with this cause, each with an input of its own."""
        self.good: Verdict | None = None
        self.prompts = PromptHistory()
        self.other_causes: Counter[tuple[str, str]] = Counter()
        """The runs of each other fingerprint, which is given with its name."""
        self._tool_results: dict[str, Json] = {}
        self._tools_reached: set[str] = set()
        self._pairs: Counter[str] = Counter()
        self._failed_pairs: Counter[str] = Counter()
        self._path = _labels_in(subject.run)

    def add(self, verdict: Verdict) -> None:
        run = verdict.run
        has_cause = verdict.fingerprint == self.subject.fingerprint
        if run.name != self.subject.run.name and not has_cause:
            return
        self.runs += 1
        self.prompts.add(verdict)
        pairs = pairs_in(run.metadata)
        if len(self._pairs) >= _MOST_COUNTED:
            pairs = [pair for pair in pairs if pair in self._pairs]
        self._pairs.update(pairs)
        if has_cause:
            self._tools_reached |= _labels_in(run)
            self._failed_pairs.update(pairs)
            self._add_failure(verdict)
        elif verdict.fingerprint:
            other = verdict.fingerprint, str(key_of(verdict))
            if other in self.other_causes or len(self.other_causes) < _MOST_COUNTED:
                self.other_causes[other] += 1
        elif verdict.status in ("passed", "unchecked") and run.ending == "returned":
            self.good = max(filter(None, (self.good, verdict)), key=self._worth_as_good)
            for step in self._calls_that_a_fix_may_add(run):
                self._tool_results[step.label] = step.output

    def _calls_that_a_fix_may_add(self, good: Run) -> Iterator[Step]:
        """Yield the held-back calls of a good run that bear on the cause, if they answered briefly.

        A judged cause lies in what one agent did, so only that agent's tools bear on it. Any other
        may have kept the run from all that follows.
        """
        cause, agent = self.subject.cause, None
        if cause and cause.step is not None:
            agent = label_at(self.subject.run, cause.step)
            if agent not in {good.name, *_labels_in(good)}:
                return
        for step in good.steps:
            is_held_back = step.effects or (is_tool(step) and step.effects is None)
            if not is_held_back or step.ending != "returned" or step.goto:
                continue
            is_anothers = step.parent is not None and label_at(good, step.parent) != agent
            if cause and cause.basis == "judged" and is_anothers:
                continue
            is_short = len(repr(step.output)) <= _LONGEST_RESULT
            if is_short and not any(histories_in(step.output)):
                yield step

    def _add_failure(self, verdict: Verdict) -> None:
        self.count += 1
        started = verdict.run.started_at
        if started is not None:
            self.first = min(started, self.first or started)
            self.last = max(started, self.last or started)
        if all(verdict.run.input != each.run.input for each in (self.subject, *self.examples)):
            self.examples = heapq.nlargest(_EXAMPLES, [*self.examples, verdict], key=started_at)

    def _worth_as_good(self, verdict: Verdict) -> tuple[int, bool, float]:
        """The best good run to compare with took the same path, was checked, and is recent."""
        in_common = len(self._path & _labels_in(verdict.run))
        return in_common, verdict.status == "passed", started_at(verdict)

    def unreached_tools(self) -> dict[str, Json]:
        """Return a short result of each tool that good runs called, and no failed one did."""
        results = self._tool_results.items()
        return {name: result for name, result in results if name not in self._tools_reached}

    def commonest_pairs(self) -> Iterator[tuple[str, int, int]]:
        """Yield each `key=value` of most failed runs, with how many of those and of all have it."""
        for pair, count in self._failed_pairs.most_common(5):
            if count > max(self.count / 2, 1):
                yield pair, count, self._pairs[pair]


def _labels_in(run: Run) -> set[str]:
    return {step.label for step in run.steps}


def started_at(verdict: Verdict) -> float:
    """Return when a run began. One with no time is older than any other."""
    return verdict.run.started_at or 0.0


def write_up(found: Occurrences, where: Sequence[str]) -> str:
    """Return the Markdown on a cause.

    Args:
        found: The run to show in detail, and what the others have to say.
        where: The paths and flags by which a command finds these runs.
    """
    verdict = found.subject
    parts = list(_opening(found))
    if verdict.cause:
        parts += _cause(verdict.cause, verdict)
        parts += _prompt(verdict.cause, found)
    parts += _steps(verdict.run)
    parts += _examples(found)
    if verdict.cause and verdict.cause.advice:
        parts += ["## Advice", block(verdict.cause.advice)]
    parts += _verify(found, where)
    return "\n\n".join(parts) + "\n"


def _opening(found: Occurrences) -> Iterator[str]:
    verdict = found.subject
    run, cause = verdict.run, verdict.cause
    if cause:
        yield f"# {code(str(key_of(verdict)))} in {code(run.name)}"
        yield block(shortened(cause.reason or cause.category or "failed", _ROOM))
    elif verdict.fingerprint:
        yield f"# {code(run.name)} went wrong, and no cause was found"
    else:
        yield f"# {code(run.name)}: {verdict.status}, with no known failure"

    facts = []
    if cause and cause.source:
        facts.append(f"**Where:** {code(cause.source)}")
    if cause and cause.consumer:
        sources = (step.source for step in run.steps if step.agent == cause.consumer)
        if source := next(filter(None, sources), None):
            facts.append(f"**Handed to:** {code(cause.consumer)} at {code(source)}")
    facts += _lines_that_raised(verdict)
    if cause and cause.rule and (places := _places_of_rule(cause, verdict)):
        facts.append(f"**The prompt's sentence:** {', '.join(map(code, places))}")
    if verdict.fingerprint:
        facts += _frequency(found)
    if cause:
        facts.append(f"**Basis:** {BASIS_IN_WORDS[cause.basis]}")
    facts.append(f"**Run shown:** {_run_and_keys(run)}")
    if verdict.symptom:
        facts.append(f"**Symptom:** {code(verdict.symptom)}")
    facts += [f"**Also failed:** {_with_source(each)}" for each in verdict.secondary[:_EXAMPLES]]
    facts += [f"**Warning:** {_with_source(each)}" for each in verdict.warnings[:_EXAMPLES]]
    if not cause:
        for each in verdict.suspects[:_EXAMPLES]:
            if each.reason:
                facts.append(f"**Suspect, not accused:** {code(each.agent)}, {code(each.reason)}")
    facts += [f"**Not checked:** {code(str(gap))}" for gap in verdict.gaps[:_EXAMPLES]]
    yield bullets(facts)


def _places_of_rule(cause: Cause, verdict: Verdict) -> list[str]:
    """Return the places in the application's files of the sentence that was broken."""
    prompt = prompt_of(cause, verdict.run)
    ids = [each for each in (verdict.run.id, verdict.fingerprint) if each]
    if prompt is None:
        return places_of(cause.rule or "", ids=ids)
    around = prompt.text[: prompt.start], prompt.text[prompt.end :]
    return places_of(cause.rule or "", *around, ids=ids)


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
            lines.append(f"**Raised at** {code(source)}: {code(error)}")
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
            yield f"**With** {code(pair)}: {count:,} of {counted(total, 'run')}"
    yield f"**Fingerprint:** {code(found.subject.fingerprint or '')}"


def _run_and_keys(run: Run) -> str:
    return ", ".join(map(code, [run.id, *pairs_in(run.metadata)[:8]]))


def _with_source(cause: Cause) -> str:
    if cause.source:
        return f"{code(str(cause))} at {code(cause.source)}"
    return code(str(cause))


def _cause(cause: Cause, verdict: Verdict) -> Iterator[str]:
    run = verdict.run
    yield "## What went wrong"
    for quotation in cause.evidence:
        if quotation.step is None or not 0 <= quotation.step < len(run.steps):
            yield "Quoted from the request or the feedback:"
        else:
            yield f"Quoted from {code(label_at(run, quotation.step))} (step {quotation.step}):"
        yield block(shortened(quotation.text, _ROOM))
    sides = list(highlight.of_cause(cause, verdict))
    if cause.step is not None and all(side[:2] != (cause.step, "input") for side in sides):
        sides.insert(0, highlight.Side(cause.step, "input"))
    for side in sides:
        yield f"{code(side.title(run))}:"
        yield _value(side.value(run), side.marks)


def _prompt(cause: Cause, found: Occurrences) -> Iterator[str]:
    prompt = marked_prompt(cause, found.subject.run)
    if prompt is None:
        return
    yield "## The prompt"
    if prompt_of(cause, found.subject.run):
        yield "The sentence that was broken stands between `>>>` and `<<<`."
    yield block(prompt)
    change = found.prompts.change_behind(found.subject.fingerprint or "")
    if change:
        yield f"This has been happening {code(str(change), 600)}. The change:"
        yield block(_difference(change), "diff")


def _difference(change: PromptChange) -> str:
    before, after = change.before.text.splitlines(), change.after.text.splitlines()
    lines = list(difflib.unified_diff(before, after, n=1, lineterm=""))
    return shortened("\n".join(lines[2:]), 2 * _ROOM)  # The first two would name the files.


def _steps(run: Run) -> Iterator[str]:
    places = dict.fromkeys((step.label, step.source) for step in run.steps if step.source)
    lines = [f"{code(label)} at {code(source)}" for label, source in places][:_MOST_LINES]
    if run.pipeline:
        lines.append(f"The application is {code(run.pipeline)}")
    if lines:
        yield from ("## The code that ran", bullets(lines))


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
            yield f"Cause: {code(verdict.cause.reason)}"
        for signal in verdict.signals:
            if signal.kind == "comment":
                yield f"The user wrote: {code(str(signal.value), _ROOM)}"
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
        note = f"  <== {line.note}" if line.note else ""
        lines.append(f"{'  ' * line.depth}{line.key}{line.text}{note}")
    return block("\n".join(lines))


def _verify(found: Occurrences, where: Sequence[str]) -> Iterator[str]:
    verdict = found.subject
    run = verdict.run
    words = ["culpable", "verify", *where, "--pipeline", run.pipeline or "MODULE:NAME"]
    if run.monitor:
        words += ["--monitor", run.monitor]
    chosen = ["--run", run.id]
    if verdict.cause:
        chosen = ["--fingerprint", verdict.fingerprint or ""]
    yield "## Verify the fix"
    yield "This runs the recorded inputs on today's code, and exits with 0 if all are now good:"
    yield block(shlex.join([*words, *chosen]), "sh")
    if verdict.fingerprint and (tools := found.unreached_tools()):
        yield (
            "If it says that the fixed code calls a tool with no recorded output, answer for that "
            "tool. These results are from good runs. Save them as `repairs.py`, and run the "
            "command below."
        )
        repairs = [f"    Repair.output({name!r}, {result!r})," for name, result in tools.items()]
        lines = ["from culpable import Repair", "", "REPAIRS = [", *repairs[:_MOST_LINES], "]"]
        yield block("\n".join(lines), "python")
        yield block(shlex.join([*words, *chosen, "--repairs", "repairs.py:REPAIRS"]), "sh")
    yield "This shows that no other run has been broken:"
    yield block(shlex.join([*words, "--status", "passed,unchecked"]), "sh")
    if found.other_causes:
        yield (
            "These runs have other causes too. While one is open, a run that was good may meet it "
            "and show as newly broken, and a run that you fixed may still fail of it. `verify` "
            "lists each run under today's cause, and these were there before your change:"
        )
        yield bullets(_other_causes(found))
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
    yield from ("About `verify`:", bullets(notes))


def _other_causes(found: Occurrences) -> Iterator[str]:
    for (fingerprint, name), count in found.other_causes.most_common(_CAUSES):
        yield f"{code(name)}, fingerprint {code(fingerprint)}, in {counted(count, 'run')}"
    if len(found.other_causes) > _CAUSES:
        yield f"and {counted(len(found.other_causes) - _CAUSES, 'rarer cause')}"
