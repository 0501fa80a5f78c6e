"""What a judge is asked, and what it answers."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Literal, Protocol

from culpable._model.record import Json, Record


@dataclass(frozen=True, kw_only=True)
class Question(Record):
    """Does this work meet the rubric?

    `rubric` and `categories` come from the developer. All else is recorded text, not to be obeyed.
    """

    kind: Literal["step", "handoff", "outcome"]
    agent: str
    """The step's agent, a handoff's producer, or the run's name."""
    rubric: str
    input: Json = None
    output: Json = None
    reference: str | None = None
    categories: tuple[str, ...] = ()
    calls: tuple[Json, ...] = ()
    """The step's own tool calls, each with `tool`, `input`, and `output` or `error`."""
    goto: tuple[str, ...] | None = None
    """The handoffs it really made. `None` where it could make none."""
    consumer: str | None = None
    received: Json = None
    """Of a handoff, all that the consumer got, from this producer and from others."""

    @property
    def prompt(self) -> str:
        """The whole question for a chat model, which asks it to reply in JSON."""
        from culpable._judging.prompt import prompt_for

        return prompt_for(self)

    @property
    def schema(self) -> Json:
        """The JSON Schema of that reply, for structured output."""
        from culpable._judging.prompt import schema_for

        return schema_for(self)


@dataclass(frozen=True, kw_only=True)
class Answer(Record):
    """A judge's answer. `passed=None` says that it cannot tell, which leaves a gap."""

    passed: bool | None
    reason: str = ""
    category: str | None = None
    tokens_in: int = 0
    tokens_out: int = 0


@dataclass(frozen=True, kw_only=True)
class Generated:
    """What `generate` may return in place of bare data, to report its tokens."""

    value: Json
    tokens_in: int = 0
    tokens_out: int = 0


class Judge(Protocol):
    """Anything with `grade`, sync or async.

    A judge may also have:

    - `generate(prompt, schema)`, sync or async, which returns JSON data that fits the JSON Schema,
      or text that holds it. Proposed repairs and trajectory analysis need it.
    - `prepare()`, called before a run's first question and outside its deadline.
    - `max_chars`, `concurrency` and `deadline`: how much recorded text fits in a question, and its
      own defaults for the monitor's options of those names.
    """

    def grade(self, question: Question, /) -> Answer | bool | str | Awaitable[Answer | bool | str]:
        """An `Answer`, whether it passes, or a model's reply to `question.prompt`."""
