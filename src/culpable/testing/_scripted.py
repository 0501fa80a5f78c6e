"""A judge that says what it is told to."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from culpable._judging.question import Answer, Question

Line: TypeAlias = "bool | str | Answer | Exception | Callable[[Question], Line]"


class ScriptedJudge:
    """Tests the logic around a judge, and never how good a judge is.

    Args:
        script: What to answer about a step (`"retrieve"`), a handoff (`"triage -> billing"`) or
            the `"outcome"`; or one function for every question. An answer is `True`, `False`, the
            reason for a failure, an `Answer`, an exception to raise, or a function of the question
            that gives one of these. What the script leaves out passes.
        generate: A function of a prompt and a JSON Schema. Without it the judge cannot generate.
    """

    def __init__(
        self,
        script: Mapping[str, Line] | Callable[[Question], Line] | None = None,
        *,
        generate: Callable[[str, Any], Any] | None = None,
    ) -> None:
        self._script = script or {}
        self.generate = generate
        self.questions: list[Question] = []
        """Every question that it has been asked."""

    def grade(self, question: Question) -> Answer:
        self.questions.append(question)
        about = {
            "step": question.agent,
            "handoff": f"{question.agent} -> {question.consumer}",
            "outcome": "outcome",
        }[question.kind]
        line = self._script.get(about, True) if isinstance(self._script, Mapping) else self._script
        while callable(line):
            line = line(question)
        if isinstance(line, Exception):
            raise line
        if isinstance(line, str):
            return Answer(passed=False, reason=line)
        return line if isinstance(line, Answer) else Answer(passed=line)
