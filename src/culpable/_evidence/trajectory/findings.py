"""What the judge reported about a run, with every step that it cites checked against the run."""

from dataclasses import dataclass, field
from typing import NamedTuple

from culpable._model import Json
from culpable._text import shortened

_WORDS = 300


@dataclass
class Mistake:
    what: str
    quotes: tuple[str, ...] = ()
    """Words of the run that show it."""
    inherited_from: int | None = None
    corrected_at: int | None = None


@dataclass(frozen=True)
class Subtask:
    result: str
    first: int
    last: int
    rests_on: int | None


class Choice(NamedTuple):
    """The step that an answer thought decisive."""

    step: int
    why: str
    misled_by_user: bool


@dataclass
class Findings:
    steps: int
    """How many steps the run has."""
    failure_step: int | None = None
    choices: list[Choice] = field(default_factory=list)
    decisive: Choice | None = None
    """The choice of an answer that spoke of the whole run."""
    subtasks: list[Subtask] = field(default_factory=list)
    uses: set[tuple[int, int]] = field(default_factory=set)
    """Pairs of a source and the later step that relied on it."""
    mistakes: dict[int, Mistake] = field(default_factory=dict)
    retries: dict[tuple[int, ...], str] = field(default_factory=dict)
    invented: set[int] = field(default_factory=set)
    """The steps it cited that do not exist."""

    def add(self, answer: Json, of_whole_run: bool) -> None:
        """Take in an answer. A link that runs against time is dropped, and its finding kept."""
        if (failure := self._step(answer.get("failure_step"))) is not None:
            self.failure_step = failure
        for each in answer.get("subtasks", ()):
            first, last = self._step(each["first"]), self._step(each["last"])
            if first is not None and last is not None and first <= last:
                rests_on = self._before(each["rests_on"], first)
                self.subtasks.append(Subtask(_text(each["result"]), first, last, rests_on))
        for each in answer.get("uses", ()):
            step = self._step(each["step"])
            if step is not None and (source := self._before(each["source"], step)) is not None:
                self.uses.add((source, step))
        for each in answer["mistakes"]:
            self._add_mistake(each)
        for each in answer["retries"]:
            steps = sorted({step for step in map(self._step, each["steps"]) if step is not None})
            if len(steps) > 1:
                self.retries[tuple(steps)] = _text(each["what"])
        if (step := self._step(answer["decisive_step"])) is not None:
            choice = Choice(step, answer["reason"].strip(), answer["fault_of"] == "user")
            self.choices.append(choice)
            self.decisive = choice if of_whole_run else None

    def notes(self) -> Json:
        return {
            "decisive in its part": [{"step": each.step, "why": each.why} for each in self.choices],
            "subtasks": [vars(each) for each in self.subtasks],
            "mistakes": [{"step": step, **vars(each)} for step, each in self.mistakes.items()],
            "retries": [{"steps": list(steps), "what": w} for steps, w in self.retries.items()],
        }

    def _add_mistake(self, reported: Json) -> None:
        if (step := self._step(reported["step"])) is None:
            return
        quotes = tuple(map(_text, reported["quotes"]))
        mistake = self.mistakes.setdefault(step, Mistake(_text(reported["what"]), quotes))
        if (source := self._before(reported["inherited_from"], step)) is not None:
            mistake.inherited_from = source
        if (later := self._step(reported["corrected_at"])) is not None and later > step:
            mistake.corrected_at = later

    def _step(self, cited: Json) -> int | None:
        # Models write -1 for "none" even where null is allowed.
        if cited is None or cited == -1:
            return None
        if 0 <= cited < self.steps:
            return int(cited)
        self.invented.add(int(cited))
        return None

    def _before(self, cited: Json, step: int) -> int | None:
        earlier = self._step(cited)
        return earlier if earlier is not None and earlier < step else None


def _text(text: str) -> str:
    return shortened(text.strip(), _WORDS)
