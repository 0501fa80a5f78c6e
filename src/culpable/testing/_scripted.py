"""A judge that says what it is told to."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from culpable._evidence.judging.prompt import plain_text
from culpable._evidence.judging.question import Answer, Question
from culpable._model.text import unknown_name
from culpable._recording.callee import decorated_names
from culpable._runtime.logs import log_fault

if TYPE_CHECKING:
    from culpable._evidence.review.record import Entry

Line: TypeAlias = "bool | str | Answer | Exception | Callable[[Question], Line]"
Mistakes: TypeAlias = Mapping[str, str | Mapping[str, Any]]

_KEYS_OF_A_MISTAKE = ("reason", "did", "against", "rule", "category", "harm", "advice")
_NEARLY_THE_SAME = 0.8


class ScriptedJudge:
    """A judge that gives the answers that you script, so that your tests need no model.

    An agent that does not run is never asked about, so a scripted name may go unused. If such a
    name is nearly that of an agent which did run, the judge logs a warning.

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

    Raises:
        ValueError: If a mistake has no reason, an unknown key or an unknown category.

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
        self._script = {} if script is None else script
        self._unmet_names = set(review or ())
        """The scripted agents that it has neither met nor warned of."""
        if isinstance(script, Mapping):
            self._script = {" -> ".join(_names_in(key)): line for key, line in script.items()}
            self._unmet_names.update(*map(_names_in, script.keys() - {"outcome"}))
        self._mistakes = {name: _as_mapping(each) for name, each in (review or {}).items()}
        self._generate = generate
        self.generate = generate if review is None else self._review_or_generate
        self.questions: list[Question] = []
        """Every question that it has been asked to grade."""

    def grade(self, question: Question) -> Answer:
        """Add `question` to `questions`, and return the script's answer to it."""
        self.questions.append(question)
        if question.kind != "outcome":
            self._warn_of_misspellings(filter(None, (question.agent, question.consumer)))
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
            self._warn_of_misspellings(e.who for e in prompt.entries.values() if e.is_work)
            found = (_reported(name, each, prompt.entries) for name, each in self._mistakes.items())
            return {"checks": "", "mistakes": [each for each in found if each]}
        if self._generate is None:
            raise LookupError("this ScriptedJudge has no generate= for such a question")
        return self._generate(prompt, schema)

    def _warn_of_misspellings(self, names: Iterable[str]) -> None:
        """Warn, once, of each scripted name that looks like a misspelling of one of `names`."""
        met = set(names)
        self._unmet_names -= met
        for name in sorted(self._unmet_names):
            close = difflib.get_close_matches(name, met, n=1, cutoff=_NEARLY_THE_SAME)
            if close and name not in decorated_names():
                self._unmet_names.discard(name)
                unused = f"ScriptedJudge has not been asked about {name!r}, which is in its script"
                log_fault(None, f"{unused}. Did you mean {close[0]!r}?")


def _names_in(key: str) -> list[str]:
    """Return the agent that a key of a script names, or the two agents of a handoff."""
    return [name.strip() for name in key.split("->")]


def _as_mapping(mistake: str | Mapping[str, Any]) -> Mapping[str, Any]:
    from culpable._evidence.review.prompts import CATEGORIES

    if isinstance(mistake, str):
        return {"reason": mistake}
    if not isinstance(mistake, Mapping) or "reason" not in mistake:
        raise ValueError(f"A scripted mistake is a reason, or a mapping that has one: {mistake!r}")
    for key in mistake:
        if key not in _KEYS_OF_A_MISTAKE:
            raise ValueError(unknown_name("key", key, _KEYS_OF_A_MISTAKE, "in a scripted mistake"))
    if "category" in mistake and mistake["category"] not in CATEGORIES:
        raise ValueError(unknown_name("category", mistake["category"], CATEGORIES, "exists"))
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
