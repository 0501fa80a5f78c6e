"""What a person answered each time that a run paused, and where in the run that was."""

from typing import NamedTuple

from culpable._model import Json, Run


class Answers(NamedTuple):
    """The answers that a run was resumed with."""

    by_step: dict[int, Json]
    """Each answer, under the index of the first step that ran after it was given."""
    unplaced: list[Json]
    """All the answers instead, if the record does not show which pause each belongs to."""


def answers_of(run: Run) -> Answers:
    """Return a run's answers. A resume may give none, and then they cannot be matched to pauses."""
    answers = []
    if isinstance(run.context, dict):
        answers = run.context.get("answers", [])
    resumes = _first_steps_after_pauses(run)
    if len(answers) != len(resumes):
        return Answers({}, answers)
    return Answers(dict(zip(resumes, answers, strict=True)), [])


def _first_steps_after_pauses(run: Run) -> list[int]:
    """Return the step that each resume began with. One resume may wake several paused steps."""
    firsts = []
    waiting: set[int] = set()
    for step in run.steps:
        if step.parent is not None:
            continue
        if not waiting.isdisjoint(step.after):
            firsts.append(step.index)
            waiting.clear()
        if step.ending == "paused":
            waiting.add(step.index)
    return firsts
