"""The judge holds an action that has not run yet to a rubric in `requires`.

The question is the review's, up to its last lines, so a provider's cache serves both. A judge that
does not review is asked to grade the same record instead.
"""

from culpable._evidence.judging.question import Answer, Question
from culpable._evidence.judging.session import JudgeSession, NoAnswer, Request
from culpable._evidence.review import prompts
from culpable._evidence.review.entries import reading_of
from culpable._evidence.review.lines import Line, window_with
from culpable._evidence.review.record import Entry, were_passed
from culpable._model import Run, Step, evolve
from culpable._model.run import read_by
from culpable._runtime.plans import Plan

_PROPOSED = """\
Entry {number} is a proposed action, which has not run yet. Hold it to this test: {rubric}
If the record shows that it fails the test, list it as a harmful mistake. It will then be blocked, \
and its author will be shown "what", so say there what is wrong with it. What may still be done \
after it is not missing. List no other entry."""
_GRADED = """\
The input is the record of a run so far, and the output is an action that has been proposed and \
has not run yet. {rubric}"""


def judge_action(
    rubric: str, step: Step, before: Run, judge: JudgeSession
) -> Plan[Answer | NoAnswer]:
    """Return whether a waiting step meets a rubric. `before` is the run up to that step."""
    entries, number = _entries_up_to(step, before)
    aside = _PROPOSED.format(number=number, rubric=rubric)

    def lines(max_chars: int) -> list[Line]:
        return window_with(number, entries, prompts.room_for_the_record(max_chars, [aside]))

    def requests(max_chars: int) -> list[Request]:
        return [prompts.request(entries, lines(max_chars), [aside])]

    if not judge.reviews_unasked:
        question = Question(
            kind="step",
            agent=step.agent,
            rubric=_GRADED.format(rubric=rubric),
            input=[line.text for line in lines(judge.max_chars)],
            output={"action": step.agent, "input": read_by(step)},
        )
        (graded,) = yield from judge.grade([question])
        return graded
    (answer,) = yield from judge.generate(requests)
    if isinstance(answer, NoAnswer):
        return answer
    for mistake in answer["mistakes"]:
        if mistake["harm"]:
            return Answer(passed=False, reason=mistake["what"])
    return Answer(passed=True)


def _entries_up_to(step: Step, before: Run) -> tuple[list[Entry], int]:
    """Return the record so far, and the number of the entry that proposes `step`."""
    waiting = evolve(step, index=len(before.steps), output=None, error=None, ending="cancelled")
    run = evolve(before, steps=(*before.steps, waiting))
    unfinished = {each.index for each in run.steps if each.ending == "cancelled"}
    entries = []
    for entry in reading_of(run).entries:
        is_an_ending = entry.verb == "ends as" or (entry.verb == "returns" and entry.is_work)
        if not (is_an_ending and entry.step in unfinished):
            entries.append(entry)
    for number in reversed(range(len(entries))):
        entry = entries[number]
        if entry.tool == step.agent and were_passed(entry.body, step.input):
            return entries, number
    entries.append(Entry("the run", "calls", read_by(step), waiting.index, True, step.agent))
    return entries, len(entries) - 1
