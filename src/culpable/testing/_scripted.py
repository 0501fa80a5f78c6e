"""A judge that says what it is told to."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from culpable._evidence.judging.prompt import plain_text
from culpable._evidence.judging.question import Answer, Question

if TYPE_CHECKING:
    from culpable._evidence.review.record import Entry

Line: TypeAlias = "bool | str | Answer | Exception | Callable[[Question], Line]"
Mistakes: TypeAlias = Mapping[str, str | Mapping[str, Any]]

_KEYS_OF_A_MISTAKE = ("reason", "did", "against", "rule", "category", "harm", "advice")


class ScriptedJudge:
    """A judge that gives the answers that you script, so that your tests need no model.

    Args:
        script: What to answer about a step (`"retrieve"`), a handoff (`"triage -> billing"`) or
            the `"outcome"`; or one function for every question. An answer is `True`, `False`, the
            reason for a failure, an `Answer`, an exception to raise, or a function of the question
            that gives one of these. What the script leaves out passes.
        review: The mistakes that its review reports, by agent or tool. `{}` finds none. A mistake
            is its reason, or a mapping with `reason` and any of `did` and `against` (the two
            quotations), `rule`, `category`, `harm` and `advice`. By default it did harm, and quotes
            the agent's last work and the user's last words. It is not reported if no such agent did
            work of its own in the run, as when a step only passes on what another returned.
        generate: A function of a prompt and a JSON Schema. With neither this nor `review`, the
            judge cannot generate, and so reviews nothing.

    Example:
        >>> judge = ScriptedJudge(review={"refunds": "It refunded the lamp, and not the rug."})
        >>> Monitor(judge=judge).run(support, "Please refund the rug.").verdict.cause.agent
        'refunds'
    """

    def __init__(
        self,
        script: Mapping[str, Line] | Callable[[Question], Line] | None = None,
        *,
        review: Mistakes | None = None,
        generate: Callable[[str, Any], Any] | None = None,
    ) -> None:
        self._script = script or {}
        self._mistakes = {name: _as_mapping(each) for name, each in (review or {}).items()}
        self._generate = generate
        self.generate = generate if review is None else self._review_or_generate
        self.questions: list[Question] = []
        """Every question that it has been asked to grade."""

    def grade(self, question: Question) -> Answer:
        """Add `question` to `questions`, and return the script's answer to it."""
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

    def _review_or_generate(self, prompt: str, schema: Any) -> Any:
        from culpable._evidence.review.prompts import ReviewPrompt

        if isinstance(prompt, ReviewPrompt):
            found = (_reported(name, each, prompt.entries) for name, each in self._mistakes.items())
            return {"checks": "", "mistakes": [each for each in found if each]}
        if self._generate is None:
            raise LookupError("this ScriptedJudge has no generate= for such a question")
        return self._generate(prompt, schema)


def _as_mapping(mistake: str | Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(mistake, str):
        return {"reason": mistake}
    if "reason" not in mistake or not set(mistake).issubset(_KEYS_OF_A_MISTAKE):
        keys = ", ".join(_KEYS_OF_A_MISTAKE)
        raise ValueError(f"A scripted mistake needs a reason, and may have only these keys: {keys}")
    return mistake


def _reported(name: str, mistake: Mapping[str, Any], entries: "dict[int, Entry]") -> Any:
    """Return a mistake as a model would report it, or `None` if its agent did no work here."""
    from culpable._evidence.review.quotations import Passage
    from culpable._evidence.review.record import USER

    work = [number for number, entry in entries.items() if entry.who == name and entry.is_work]
    if "did" in mistake:
        quoted = [number for number in work if Passage(entries[number].body).find(mistake["did"])]
        work = quoted[:1] or work
    if not work:
        return None
    number = work[-1]
    earlier = [entry for n, entry in entries.items() if n < number]
    requests = [entry for entry in earlier if entry.who == USER] or earlier[:1] or [entries[number]]
    return {
        "entry": number,
        "what": mistake["reason"],
        "did": mistake.get("did", plain_text(entries[number].body)),
        "against": mistake.get("against", plain_text(requests[-1].body)),
        "rule": mistake.get("rule", ""),
        "category": mistake.get("category", "broken_rule" if "rule" in mistake else "wrong_action"),
        "harm": mistake.get("harm", True),
        "inherited_from": None,
        "repeats": [],
        "advice": mistake.get("advice", ""),
    }
